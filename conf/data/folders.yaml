# Two folders of images, read as training needs them. The sizes count the images of each side.
_target_: ntk2st.data.Folders
x: ???
y: null
same: false
image_size: 32  # pixels a side
n_train: null  # by default, half are trained on and half tested
n_test: null
n_population: null  # set aside for stat/pop; by default what n_train and n_test leave
n_logged: 256  # of each part, kept in memory for the curves and the analyses
workers: null  # of the DataLoader; by default up to 4
