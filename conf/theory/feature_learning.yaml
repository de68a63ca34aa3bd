# Besides values.regime and values.lazy_share, which is within [0, 1] and is for plain SGD:
#   tables.columns   each column's share of the score's mean squared gradient, in units of its
#                    spread; a pixel is named row,column
#   tables.layers    each layer's part of the statistic: ∇T·dθ, along the line from the first weights
#                    to the last
#   tables.modes     the last kernel's modes, beside their strength in K_0
#   tables.spectrum  the leading eigenvalues over time
feature_learning:
  _target_: ntk2st.analyses.feature_learning.analyse
