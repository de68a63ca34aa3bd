# The distance from the initial kernel to its infinite-width limit.
# But for model=softplus, the limit is the mean kernel of wider networks, whose own error flattens
# the curve as the width nears limit_width × limit_draws.
kernel_limit:
  _target_: ntk2st.analyses.kernel_limit.analyse
  widths: [32, 64, 128, 256, 512]
  draws: 32  # initialisations at each width
  rows: 64
  limit_width: 2048
  limit_draws: 16
  nodes: 64  # of the quadrature, for model=softplus; about ‖x‖² are needed
