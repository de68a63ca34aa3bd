zero_time:
  _target_: ntk2st.analyses.zero_time.analyse
  epsilon: null  # the value at which this run's test rejects
