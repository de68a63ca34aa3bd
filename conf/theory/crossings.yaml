crossings:
  _target_: ntk2st.analyses.crossings.analyse
  epsilon: null  # the value at which this run's test rejects
  replicates: 20
