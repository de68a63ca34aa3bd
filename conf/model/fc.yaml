_target_: ntk2st.networks.fully_connected
width: 120
depth: 1
activation: tanh
parametrisation: ntk  # or standard, or mup
output_scale: 1.0  # large is lazy, small is rich; the first kernel is the same
zero_output: true  # false gives one ordinary network
