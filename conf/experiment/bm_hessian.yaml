# @package _global_
# Bowman and Montúfar, Theorem B.1: the Hessian falls like 1/√width.
defaults:
  - override /data: gaussian
  - override /model: softplus
  - override /optimizer: sgd
  - override /theory: hessian

batch_size: null
data: {dim: 5, effect: 0.9, n_train: 100, n_test: 200, n_population: 1000}
optimizer: {lr: 0.02}
trainer: {max_epochs: 50}
model: {width: 256}
theory:
  hessian: {widths: [16, 32, 64, 128, 256], rows: 4}
