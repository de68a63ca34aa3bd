bounds:
  _target_: ntk2st.analyses.bounds.analyse
  epsilon: null  # the value at which this run's test rejects
  steps: 10
  confidence: 1.0
  radius: .inf
