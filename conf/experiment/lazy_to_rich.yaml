# @package _global_
# From lazy to rich, by the output scale alone: the first kernel and the time axis stay the same.
defaults:
  - override /data: gaussian
  - override /model: fc
  - override /theory: feature_learning

batch_size: 100
data: {dim: 10, effect: 0.6, n_train: 2000, n_test: 50, n_population: 4000}
model: {width: 64, activation: relu}
optimizer: {lr: 0.2}
trainer: {max_epochs: 6, log_every_n_steps: 4}
callbacks:
  zero_time: {landmarks: 384, modes: 300}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.output_scale: 0.03,0.1,0.3,1.0,3.0
      seed: range(8)
