# @package _global_
# Bowman and Montúfar, Assumption 3.6: ‖K₀ − K∞‖² falls like 1/width.
defaults:
  - override /data: gaussian
  - override /model: softplus
  - override /optimizer: sgd
  - override /theory: kernel_limit

batch_size: null
data: {dim: 5, effect: 0.9, n_train: 100, n_test: 200, n_population: 1000}
optimizer: {lr: 0.02}
trainer: {max_epochs: 50}
model: {width: 256}
theory:
  kernel_limit: {widths: [64, 128, 256, 512, 1024, 2048, 4096], draws: 64, limit_width: 16384}
