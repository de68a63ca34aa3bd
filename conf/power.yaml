# A power study repeats the training run that the same keys describe.
defaults:
  - job
  - protocol
  - _self_
  - data: mixture
  - method: split
  - model: mlp
  - optimizer: sgd
  - scheduler: none
  - callbacks: none
  - theory: none
  - trainer: default
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

objective: power  # what a sweeper is given: the mean over the cells, at the last epoch

power:
  replicates: 1000
  level: false  # also measure the rejection rate under the null
  method: split  # short for method= with that method's defaults
  epochs: null  # when to test, fractions too; by default after each of trainer.max_epochs

  # The grid. Each axis takes a list.
  widths: null
  ratios: null  # width over training rows, in place of widths
  depths: null
  sizes: null  # rows in each sample, training and test together
  dims: null
  effects: null
  lrs: null
  grid: {}  # any other option of the data or the method, as in +power.grid.n_train=[50,200]

  target: 0.8  # with sizes: the power to find the rows for
  epsilon: null  # for crossing times; by default the last test's typical threshold
  memory_budget: null  # bytes; by default 1 GB, or half a GPU's free memory
  chunk: null  # replicates to train at once; by default sized to the cache and the budget
