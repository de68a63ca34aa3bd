defaults:
  - statistics
  - ntk_drift
