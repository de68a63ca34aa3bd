# Needs the extra `tensorboard`.
tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  save_dir: ${output_dir}
  name: tensorboard
  version: ""
  default_hp_metric: false
  purge_step: 0  # A resumed run sends every row again, in place of the earlier ones.
