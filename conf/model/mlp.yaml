# The paper's paired-unit network. The width counts both halves.
_target_: ntk2st.networks.PairedMLP
width: 120
depth: 1
activation: relu
zero_output: true  # false draws the two halves independently
