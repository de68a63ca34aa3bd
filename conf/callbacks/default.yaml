defaults:
  - statistics
  - ntk_drift
  - zero_time
  - moving_kernel
