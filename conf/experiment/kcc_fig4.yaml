# @package _global_
# The paper's Fig. 4, for `ntk2st power`: the statistic under the alternative and the null.
power:
  level: true
