# Two map-style torch Datasets, as in +data.x._target_=my_data.Photos. The rest is as for folders.
# An augmentation's seed is drawn from the run's, and tells nothing of a row's position or side.
_target_: ntk2st.data.Datasets
x: {}
y: {}
same: false
n_train: null
n_test: null
n_population: null
n_logged: 256
workers: null
