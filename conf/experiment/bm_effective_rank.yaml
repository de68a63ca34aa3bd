# @package _global_
# Bowman and Montúfar, appendix A: few of a network's directions matter.
defaults:
  - override /data: gaussian
  - override /model: fc
  - override /optimizer: sgd
  - override /theory: effective_rank

batch_size: null
data: {dim: 5, effect: 0.9, n_train: 500, n_test: 500, n_population: 1000}
optimizer: {lr: 0.2}
trainer: {max_epochs: 100}
model: {width: 512}
