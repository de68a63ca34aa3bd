"""The outcome of a two-sample test."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ntk2st.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class TwoSampleResult:
    """What a two-sample test found.

    Attributes:
        method: The test that was run.
        statistic: Larger is more evidence of a difference.
        pvalue: The chance of a statistic this large if both samples had one distribution.
        alpha: The level of the test.
        n_x: Rows in the first sample, whether trained on or tested.
        n_y: Rows in the second sample.
        seed: The seed that reproduces this result.
        null_distribution: The statistic under other labellings of the rows, read-only.
    """

    method: str
    statistic: float
    pvalue: float
    alpha: float
    n_x: int
    n_y: int
    seed: int
    null_distribution: np.ndarray
    _explain: Callable[[], dict[str, float]] = field(default=dict)

    def __post_init__(self) -> None:
        self.null_distribution.setflags(write=False)

    @property
    def reject(self) -> bool:
        """Whether the samples differ at level ``alpha``."""
        return self.pvalue <= self.alpha

    @cached_property
    def importances(self) -> dict[str, float]:
        """Each column's part in the difference, largest first; computed on first use."""
        return self._explain()

    @property
    def verdict(self) -> str:
        """The finding in a sentence."""
        return "The samples differ." if self.reject else "No difference was detected."

    def __repr__(self) -> str:
        relation = "<=" if self.reject else ">"
        caveat = "" if self.reject else " That does not show the distributions are the same."
        return (
            f"{self.verdict}{caveat}\n"
            f"  p-value    {self.pvalue:.4g} {relation} alpha {self.alpha:g}\n"
            f"  statistic  {self.statistic:.4g} "
            f"({self.method}, {len(self.null_distribution):,} permutations)\n"
            f"  rows       {self.n_x:,} and {self.n_y:,}"
        )


_STORED = ("method", "statistic", "pvalue", "alpha", "n_x", "n_y", "seed")


def to_record(result: TwoSampleResult) -> dict[str, Any]:
    """The result as plain values for JSON."""
    return {
        "format_version": FORMAT_VERSION,
        "reject": result.reject,
        **{name: getattr(result, name) for name in _STORED},
        "null_distribution": result.null_distribution.tolist(),
    }


def from_record(record: dict[str, Any]) -> TwoSampleResult:
    """The inverse of `to_record`."""
    check_version("result", record["format_version"])
    null = np.array(record["null_distribution"], dtype=float)
    return TwoSampleResult(**{name: record[name] for name in _STORED}, null_distribution=null)


def check_version(what: str, version: object) -> None:
    """Refuse a stored file that this release cannot read."""
    if version != FORMAT_VERSION:
        raise InputError(
            f"the {what} has format version {version}, but this ntk2st reads version "
            f"{FORMAT_VERSION}; upgrade ntk2st"
        )
