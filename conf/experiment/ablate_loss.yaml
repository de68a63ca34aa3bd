# @package _global_
# The squared against the logistic loss.
defaults:
  - ablation
  - _self_

hydra:
  sweeper:
    params:
      loss: squared,logistic
