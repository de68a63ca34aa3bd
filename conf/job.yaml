# What every command shares.
seed: 0
output_dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
resume: false

# Hydra writes nothing for a single job: the job checks that its folder is free first.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
  callbacks:
    guard:
      _target_: ntk2st.commands.launch.GuardSweep
  help:
    app_name: ntk2st
    template: |
      Usage: ntk2st ${hydra.job.config_name} [-m] [GROUP=OPTION]... [KEY=VALUE]...
      With -m, comma-separated values make a sweep. --hydra-help lists Hydra's own flags.

      Groups and their options:

      $APP_CONFIG_GROUPS
      Keys and their values:

      $CONFIG
