# @package _global_
# Antisymmetric against ordinary initialisation.
defaults:
  - ablation
  - _self_

hydra:
  sweeper:
    params:
      model.zero_output: true,false
