# @package _global_
# Every method, on the same rows.
defaults:
  - method_ablation
  - _self_

hydra:
  sweeper:
    params:
      method: auto,spectral,mmd,sequential,tuned_split,split
