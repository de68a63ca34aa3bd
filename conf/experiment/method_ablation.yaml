# @package _global_
# What the ablations of methods share: one changed correlation, in few rows. For `ntk2st power`.
defaults:
  - override /data: gaussian

data: {dim: 5, effect: 0.35, n_train: 100, n_test: 100}
power: {replicates: 100}

hydra:
  mode: MULTIRUN
