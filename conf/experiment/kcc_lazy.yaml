# @package _global_
# A smooth network in NTK parametrisation on full batches: the regime that the theory describes.
defaults:
  - override /data: mean
  - override /model: fc
  - override /theory: [a_posteriori, feature_learning, zero_time, bounds]

batch_size: null
data:
  effect: 1.0
  n_train: 200
  n_test: 200
model:
  width: 256
optimizer:
  lr: 0.05
trainer:
  max_epochs: 60
theory:
  a_posteriori:
    steps: ${trainer.max_epochs}
