feature_learning:
  _target_: ntk2st.analyses.feature_learning.analyse
