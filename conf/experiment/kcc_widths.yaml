# @package _global_
# The approach to the frozen kernel as the network widens, at t = 1.
defaults:
  - override /data: mean
  - override /model: fc
  - override /theory: widths

batch_size: null
data:
  effect: 1.0
  n_train: 200
  n_test: 200
model:
  width: 4096
optimizer:
  lr: 0.05
trainer:
  max_epochs: 20
