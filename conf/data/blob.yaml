# Nine modes on a grid, round in P and tilted in Q.
_target_: ntk2st.data.Blob
same: false
dim: 2
effect: 1.0
n_train: 90
n_test: 90
n_population: 10000
