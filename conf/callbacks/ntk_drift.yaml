ntk_drift:
  _target_: ntk2st.callbacks.NTKDrift
  probes: 128  # test rows to measure the kernel on, as an operator on L²(p + q); at most 8,192
  every_n_steps: ${trainer.log_every_n_steps}
