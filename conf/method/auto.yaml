# The default of ntk2st test. Two of its parts have options, as in method.sequential.steps=50.
defaults:
  - spectral@spectral
  - sequential@sequential
  - _self_

_target_: ntk2st.methods.Auto
parts: [columns, pairs, axes, local, texture, spectral, scan, sequential]
weights: {columns: 1, pairs: 1, axes: 1, local: 1, texture: 1, spectral: 1}
scan_share: 0.02
trained_share: 0.1
min_trained: 500
spectral: {landmarks: 256}
