# @package _global_
# The parts of auto that apply to small tables: all together, and with each left out.
defaults:
  - method_ablation
  - override /method: auto
  - _self_

hydra:
  sweeper:
    params:
      method.parts: >-
        [columns,pairs,axes,local,spectral,scan],
        [pairs,axes,local,spectral,scan],
        [columns,axes,local,spectral,scan],
        [columns,pairs,local,spectral,scan],
        [columns,pairs,axes,spectral,scan],
        [columns,pairs,axes,local,scan],
        [columns,pairs,axes,local,spectral]
