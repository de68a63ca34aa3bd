# The Hessian and gradient norms against the width, and the lemmas on lazy training.
# It needs plain SGD and a smooth activation. With Gaussian readout weights, as in model=fc, the
# largest adds a logarithm, and the Hessian's slope is noisier and often flatter.
hessian:
  _target_: ntk2st.analyses.hessian.analyse
  widths: [32, 64, 128, 256, 512]
  rows: 8  # that the maxima are taken over
  steps: 50  # at each width, at most
