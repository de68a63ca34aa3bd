defaults:
  - job
  - protocol
  - _self_
  - data: mixture
  - method: split
  - model: mlp
  - optimizer: sgd
  - scheduler: none
  - callbacks: default
  - theory: default
  - trainer: default
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

replicate: 0  # which independent repetition under this seed
objective: stat/pop  # the logged value, at the last step, that a sweeper is given; not a test one

checkpoint:
  keep: 3  # the newest ones; null keeps all
  every_n_steps: null  # besides the end of each epoch
