_target_: ntk2st.networks.cnn
width: 16
depth: 2
activation: tanh
parametrisation: ntk  # or standard
zero_output: true  # false gives one ordinary network
