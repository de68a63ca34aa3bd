statistics:
  _target_: ntk2st.callbacks.TwoSampleStatistics
  every_n_steps: ${trainer.log_every_n_steps}
