# The benchmark form of the digits: the second pool lacks only the zeros.
defaults:
  - digits
  - _self_

drop: [0]
n_train: 150
n_test: 150
