defaults:
  - zero_time
  - a_posteriori
  - bounds
