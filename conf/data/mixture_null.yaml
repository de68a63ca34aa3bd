defaults:
  - mixture
  - _self_

same: true
