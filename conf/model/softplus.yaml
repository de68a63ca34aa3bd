_target_: ntk2st.networks.shallow_softplus
width: 4000
zero_output: true
