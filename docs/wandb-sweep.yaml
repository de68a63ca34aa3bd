# wandb sweep docs/wandb-sweep.yaml, then wandb agent with the ID that it prints.
program: train.py
method: grid
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - ${args_no_hyphens}
# The population statistic, since choosing by the test rows would void the p-value.
metric:
  name: stat/pop
  goal: maximize
parameters:
  model.width:
    values: [12, 120, 1200]
  optimizer.lr:
    values: [0.03, 0.1]
  seed:
    values: [0, 1, 2]
