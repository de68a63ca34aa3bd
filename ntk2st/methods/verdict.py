"""What a method finds."""

import math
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


def floor_of(log_labellings: float, draws: int, mirrored: bool) -> float:
    """The smallest p-value; if ``mirrored``, each labelling ties with its opposite."""
    return min(1.0, max((1 + mirrored) * math.exp(-log_labellings), 1 / (draws + 1)))
