# The training images of Xiao, Rasul and Vollgraf (Zalando Research).
# The files are named as for mnist.
_target_: ntk2st.data.images.idx
name: Fashion-MNIST
folder: ~/.cache/ntk2st/fashion_mnist
download: false  # true fetches `url` into the folder if the images are not there
url: https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/train-images-idx3-ubyte.gz
md5: 8d4fb7e6c68d591d4c3dfef9ec88bf0d
