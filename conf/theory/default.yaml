# Each of the package's analyses estimates its cost before it starts. The caps are 2·10¹² multiply-
# adds and 4 GB for one batch, or on CUDA 5·10¹³ and half its memory; +theory.NAME.effort multiplies
# them. Its file has the estimate as values.multiply_adds, and what was cut as values.reduced.
#
# A replay takes each step's real rate and dropout noise. It must match the logged stat/train and
# loss, and the last weights, to 0.1% of what training changed. A GPU or several processes round
# differently, so such a run may be three times as far off as a replay from nudged weights, up to 10%
# in the log and 50% in the weights: late in a long run, only a large change shows. Past 20,000
# steps, or 2·10¹⁰ rows × parameters over all steps, only the first checked_steps are compared.
defaults:
  - feature_learning
  - zero_time
  - a_posteriori
  - bounds
