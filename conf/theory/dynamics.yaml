dynamics:
  _target_: ntk2st.analyses.dynamics.analyse
  batch_size: 2000
