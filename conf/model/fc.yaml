_target_: ntk2st.networks.fully_connected
width: 120
depth: 1
activation: tanh
parametrisation: ntk  # or standard
zero_output: true  # false gives one ordinary network
