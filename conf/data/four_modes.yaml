# Four distant modes, one of them wider in Q.
_target_: ntk2st.data.FourModes
same: false
dim: 2
effect: 0.3
n_train: 500
n_test: 500
n_population: 10000
unit: 20  # puts the modes at ±1, where the default learning rate is stable
