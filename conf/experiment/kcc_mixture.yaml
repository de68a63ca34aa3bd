# @package _global_
# Khurana, Cheng and Cloninger, section 7, on the mixture problem.
defaults:
  - override /data: mixture
  - override /model: mlp
  - override /optimizer: sgd

test:
  n_permutations: 100
