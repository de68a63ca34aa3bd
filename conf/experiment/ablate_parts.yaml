# @package _global_
# The fused parts of auto: all together, and with each left out.
defaults:
  - method_ablation
  - override /method: auto
  - _self_

hydra:
  sweeper:
    params:
      method.parts: >-
        [columns,pairs,local,spectral],[pairs,local,spectral],[columns,local,spectral],[columns,pairs,spectral],[columns,pairs,local]
