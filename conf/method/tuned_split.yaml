# The tuned classifier test, which "split" means in ntk2st test. null stands for the tuned choice.
_target_: ntk2st.methods.Split
epochs: null
snapshots: 7
network: null  # any model, as in +model@method.network=fc
optimizer: null  # likewise +optimizer@method.optimizer=sgd
lr: null
steps: null
batch_size: tuned
lasso: null
loss: squared
kernel: trained
squared_length: 20.0
