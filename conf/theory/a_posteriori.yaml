# A run of plain SGD on full batches of up to 1,024 rows also gets drift_bound.
a_posteriori:
  _target_: ntk2st.analyses.a_posteriori.analyse
  steps: 30
