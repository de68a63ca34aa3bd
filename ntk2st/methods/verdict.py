"""What a method finds."""

from typing import NamedTuple

from torch import Tensor


class Verdict(NamedTuple):
    """A statistic, its p-value, and its draws under the null.

    Attributes:
        part: The key in `ntk2st.result.PARTS` of what gave the most evidence.
        floor: About the smallest p-value that these rows and permutations allow.
    """

    statistic: float
    pvalue: float
    null: Tensor
    part: str
    floor: float
