# @package _global_
# Khurana, Cheng and Cloninger, section 7, on the Gaussian problem.
defaults:
  - override /data: gaussian
  - override /model: mlp
  - override /optimizer: sgd

test:
  n_permutations: 100
