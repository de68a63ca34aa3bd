# The hard mixture in ten dimensions.
_target_: ntk2st.data.Mixture
same: false
dim: 10
effect: 0.5
n_train: 1000
n_test: 1000
n_population: 10000
