# @package _global_
# The trained network against its frozen kernel, at a rate that is stable for both.
defaults:
  - ablation
  - _self_

hydra:
  sweeper:
    params:
      kernel: trained,frozen

optimizer:
  lr: 0.05
