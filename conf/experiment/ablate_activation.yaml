# @package _global_
# The activation.
defaults:
  - ablation
  - _self_

hydra:
  sweeper:
    params:
      model.activation: relu,tanh,gelu,leaky_relu
