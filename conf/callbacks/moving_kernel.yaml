# What the current kernel holds of the difference, on the population rows or, if there are too few,
# the test rows too. Its columns are empty between measurements. The spectrum of K_t comes from 384
# landmarks and up to 20,000 rows, fewer for a large network. The same estimate for K_0 is
# subtracted and theory/zero_time added, which cancels most of the error.
# A deep network's blocks count as layers. A layer's drift is relative to its own share of K_0, or
# to the whole kernel if that share is zero.
moving_kernel:
  _target_: ntk2st.callbacks.MovingKernel
  probes: 128
  every_n_steps: null  # after each tenth of the run
