_target_: ntk2st.networks.pretrained
name: microsoft/resnet-50  # on Hugging Face, or a folder
train_blocks: 0  # how many of the last blocks to fine-tune, or all
side: null  # resize the images to this many pixels a side
backbone_gradient: 1.0  # sets how fast fine-tuned weights learn; the readout's is 2
