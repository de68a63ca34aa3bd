# The decay of each mode of the residual, off the training set.
spectral_bias:
  _target_: ntk2st.analyses.spectral_bias.analyse
  train_rows: 2000
  reference_rows: 1000
  steps: 100  # on full batches
  target: known  # or labels, for data whose f* is unknown
  kernel_draws: 0  # 0 compares with the initial kernel; more, with the mean of so many others
  modes: 4
