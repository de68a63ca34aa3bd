# Two numeric .npy or .csv files. By default each is halved into training and test rows.
_target_: ntk2st.data.Files
x: ???
y: null
same: false
n_train: null
n_test: null
