defaults:
  - job
  - images: digits
  - model: lenet5
  - _self_
  - data: null  # data=digits is taken to mean images=digits
  - logger: wandb
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model:
  zero_output: null  # false, for every model that has the option

trainer:
  accelerator: auto  # CUDA if there is one, else the CPU, since MPS has no float64

spectrum:
  runs: 10  # each draws its own weights and its own images
  n_images: 2000  # drawn without replacement, or all there are
  top: 1000  # the largest eigenvalues, kept from each run
