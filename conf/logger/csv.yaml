# Any Lightning logger takes this form. Its _target_ may also stand at the top, but for a list in an
# experiment file. output_dir is the job's own folder. A resumed run sends every row again; power
# and spectrum send their table, a row a step.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: ${output_dir}
  name: csv
  version: ""
