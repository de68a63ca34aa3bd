# @package _global_
# The paper's Fig. 3, for `ntk2st power`. Its widest networks call for a GPU.
power:
  ratios: [0.001, 0.0025, 0.005, 0.0075, 0.01, 0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2]
