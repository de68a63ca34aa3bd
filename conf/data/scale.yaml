# A standard Gaussian whose first column is stretched by 1 + effect.
_target_: ntk2st.data.Scale
same: false
dim: 10
effect: 0.3
n_train: 150
n_test: 150
n_population: 10000
