defaults:
  - job
  - _self_
  - data: mixture
  - model: mlp
  - optimizer: sgd
  - callbacks: default
  - theory: default
  - trainer: default
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

replicate: 0  # which independent repetition under this seed
batch_size: 50  # null for full batches
loss: squared  # or logistic
kernel: trained  # or frozen, which trains the network's linearisation

test:
  alpha: 0.05
  n_permutations: 999
  alternative: greater  # or two-sided

checkpoint:
  keep: 3  # the newest ones; null keeps all
