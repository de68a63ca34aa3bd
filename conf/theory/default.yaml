defaults:
  - feature_learning
  - zero_time
  - a_posteriori
  - bounds
