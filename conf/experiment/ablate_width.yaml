# @package _global_
# The width.
defaults:
  - ablation
  - _self_

hydra:
  sweeper:
    params:
      model.width: 12,120,1200
