defaults:
  - gaussian
  - _self_

same: true
