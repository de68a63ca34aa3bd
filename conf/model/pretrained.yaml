# An image model of transformers, with its own normalisation and in evaluation mode, under a readout
# that starts at zero. Fine-tuned blocks are held in two copies. With all of them and large images,
# the kernel passes the memory budget and is refused.
_target_: ntk2st.networks.pretrained
name: microsoft/resnet-50  # on Hugging Face, or a folder
train_blocks: 0  # how many of the last blocks to fine-tune, or all
side: null  # resize the images to this many pixels a side
backbone_gradient: 1.0  # sets how fast fine-tuned weights learn; the readout's is 2
