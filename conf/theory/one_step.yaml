one_step:
  _target_: ntk2st.analyses.one_step.analyse
