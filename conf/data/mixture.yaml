# The paper's hard problem: P and Q share their mean and covariance. Sizes count one sample.
_target_: ntk2st.data.Mixture
same: false
dim: 20
effect: 0.5
n_train: 6000
n_test: 1000
n_population: 10000
