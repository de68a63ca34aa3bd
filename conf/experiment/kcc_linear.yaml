# @package _global_
# Khurana, Cheng and Cloninger, section 3.1: one full-batch step of a linear network.
defaults:
  - override /data: mean
  - override /model: linear_pair
  - override /theory: [one_step, zero_time]

batch_size: null
data:
  effect: 0.5
  n_train: 1000
  n_test: 1000
trainer:
  max_epochs: 1
