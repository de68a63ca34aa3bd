# The unbiased energies are set beside the plug-in estimate, a cross-fit of training and held-out
# rows and, for mixture, gaussian and mean, the projections of the known f*.
zero_time:
  _target_: ntk2st.analyses.zero_time.analyse
  epsilon: null  # the value at which this run's test rejects
