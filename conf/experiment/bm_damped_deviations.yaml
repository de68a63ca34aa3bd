# @package _global_
# Bowman and Montúfar, Lemmas D.1 and D.2: deviations from the kernel flow are damped.
defaults:
  - override /data: gaussian
  - override /model: fc
  - override /optimizer: sgd
  - override /theory: damped_deviations

batch_size: null
data: {dim: 2, effect: 0.9, n_train: 250, n_test: 200, n_population: 1000}
optimizer: {lr: 0.05}
trainer: {max_epochs: 50}
model: {width: 256}
theory:
  damped_deviations: {steps: 200, top: 3}
