# The two-layer linear network of the one-step example.
_target_: ntk2st.networks.linear_pair
width: 120
