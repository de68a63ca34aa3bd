# @package _global_
# The three dynamics and the time separation, for the paper's network on the Gaussian problem.
defaults:
  - override /data: gaussian
  - override /theory: [dynamics, crossings, zero_time]

optimizer:
  lr: 0.05
trainer:
  max_epochs: 2
