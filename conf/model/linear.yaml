# Linear in its parameters, so the kernel never moves.
_target_: ntk2st.networks.linear
parametrisation: ntk
zero_output: true
