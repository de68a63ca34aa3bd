# @package _global_
# The depth.
defaults:
  - ablation
  - _self_

hydra:
  sweeper:
    params:
      model.depth: 1,2,3
