a_posteriori:
  _target_: ntk2st.analyses.a_posteriori.analyse
  steps: 30
