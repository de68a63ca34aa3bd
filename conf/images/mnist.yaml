# The training images of LeCun, Cortes and Burges, from the mirror that PyTorch keeps.
# They are train-images-idx3-ubyte, plain or .gz, with - or . in the name and in any letter case.
# Other sets share that file name, so a report calls the images whatever images.name says.
_target_: ntk2st.data.images.idx
name: MNIST
folder: ~/.cache/ntk2st/mnist
download: false  # true fetches `url` into the folder if the images are not there
url: https://ossci-datasets.s3.amazonaws.com/mnist/train-images-idx3-ubyte.gz
md5: f68b3c2dcbeaaa9fbdd348bbdeb94873
