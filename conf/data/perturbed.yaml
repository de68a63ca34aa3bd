# The uniform square, with smooth bumps in the density of Q.
_target_: ntk2st.data.Perturbed
same: false
dim: 2
effect: 0.4
n_train: 500
n_test: 500
n_population: 10000
