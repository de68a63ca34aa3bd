# The Hessian and gradient norms against the width, and the lemmas on lazy training.
hessian:
  _target_: ntk2st.analyses.hessian.analyse
  widths: [32, 64, 128, 256, 512]
  rows: 8  # that the maxima are taken over
  steps: 50  # at each width, at most
