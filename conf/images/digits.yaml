# scikit-learn's 1,797 handwritten digits of 8×8 pixels, which need no files.
_target_: ntk2st.data.images.digits
