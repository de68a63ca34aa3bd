# @package _global_
# Bowman and Montúfar, appendix F: the spectrum of LeNet-5 on MNIST. For `ntk2st spectrum`.
defaults:
  - override /images: mnist
  - override /model: lenet5
