# How far a regression on the target strays from the ideal kernel flow.
# The initial network is fitted on full batches at optimizer.lr, whatever rates the run took.
damped_deviations:
  _target_: ntk2st.analyses.damped_deviations.analyse
  train_rows: 500
  reference_rows: 1000
  steps: 100  # on full batches
  target: known  # or labels, for data whose f* is unknown
  kernel_draws: 0  # 0 compares with the initial kernel; more, with the mean of so many others
  top: 5  # leading modes to project on
  epsilon: 0.1  # the scale of the cover
