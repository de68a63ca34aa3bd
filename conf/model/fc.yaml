# ntk draws N(0, 1) weights and scales each layer's output by its width; standard is PyTorch's. mup,
# the maximal update parametrisation for SGD, is ntk with output_scale over the root of a half's
# units. output_scale is Chizat, Oyallon and Bach's α, and leaves the time axis as it is.
_target_: ntk2st.networks.fully_connected
width: 120
depth: 1
activation: tanh
parametrisation: ntk  # or standard, or mup
output_scale: 1.0  # large is lazy, small is rich; the first kernel is the same
zero_output: true  # false gives one ordinary network
