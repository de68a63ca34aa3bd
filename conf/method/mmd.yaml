# The baseline: a Gaussian kernel at the median distance.
_target_: ntk2st.methods.MMD
bandwidth: 1.0
landmarks: 1024
