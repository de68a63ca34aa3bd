# A standard Gaussian whose first column is shifted by `effect`.
_target_: ntk2st.data.Mean
same: false
dim: 10
effect: 0.25
n_train: 150
n_test: 150
n_population: 10000
