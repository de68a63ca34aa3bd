# The default of ntk2st test. Its last two parts have options, as in method.sequential.steps=50.
defaults:
  - spectral@spectral
  - sequential@sequential
  - _self_

_target_: ntk2st.methods.Auto
parts: [columns, pairs, local, spectral, sequential]
weights: {columns: 1, pairs: 1, local: 1, spectral: 1}
trained_share: 0.1
min_trained: 500
