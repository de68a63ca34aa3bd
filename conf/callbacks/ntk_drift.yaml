ntk_drift:
  _target_: ntk2st.callbacks.NTKDrift
  probes: 128
  every_n_steps: ${trainer.log_every_n_steps}
