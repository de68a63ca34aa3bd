# Two Gaussians that differ in one correlation.
defaults:
  - mixture
  - _self_

_target_: ntk2st.data.Gaussian
