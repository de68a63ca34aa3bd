# The results are about gradient flow. If a run's weights move further than Lemma 5.4 or 5.9 allows,
# what rests on that lemma is marked as vacuous.
bounds:
  _target_: ntk2st.analyses.bounds.analyse
  epsilon: null  # the value at which this run's test rejects
  steps: 10  # the bounds are evaluated here, since they only grow
  confidence: 1.0  # a, in the failure probability n^−a
  radius: .inf  # R, within which L1 and L2 are taken to hold
