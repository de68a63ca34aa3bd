_target_: ntk2st.networks.lenet5
zero_output: true
