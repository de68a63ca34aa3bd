# @package _global_
# Bowman and Montúfar, appendix F: the spectrum of a shallow softplus network on CIFAR-10.
# For `ntk2st spectrum`.
defaults:
  - override /images: cifar10
  - override /model: softplus
