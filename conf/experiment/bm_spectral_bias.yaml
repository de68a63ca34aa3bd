# @package _global_
# Bowman and Montúfar, Theorem 3.5: off the training set, mode i decays like exp(−σᵢt).
defaults:
  - override /data: gaussian
  - override /model: fc
  - override /optimizer: sgd
  - override /theory: spectral_bias

batch_size: null
data: {dim: 2, effect: 0.9, n_train: 1000, n_test: 200, n_population: 1000}
optimizer: {lr: 0.15}
trainer: {max_epochs: 50}
model: {width: 256}
theory:
  spectral_bias: {steps: 200, reference_rows: 2000}
