moving_kernel:
  _target_: ntk2st.callbacks.MovingKernel
  probes: 128
  every_n_steps: null  # after each tenth of the run
