"""A result beside its rows, and the findings that the summary and the page share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ntk2st.explain.changes import describe
from ntk2st.io.tables.table import Table
from ntk2st.result import PARTS, TwoSampleResult
from ntk2st.terminal import printable

Kind = Literal["row", "image", "text"]
JOINTLY = "only jointly with other columns"
_TOP_COLUMNS = 6
# The AUCs at which a Gaussian shift has Cohen's d of 0.8, 0.5 and 0.2.
_SIZES = ((0.714, "large"), (0.638, "moderate"), (0.556, "small"), (0.0, "very small"))


@dataclass(frozen=True)
class Outcome:
    """What was compared and what was found. Every string that it gives is printable."""

    table: Table
    result: TwoSampleResult
    kind: Kind

    @property
    def names(self) -> list[str]:
        """What to call the two samples."""
        return [printable(name) for name in self.table.names]

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the verdict."""
        return [printable(warning) for warning in self.result.warnings]

    @property
    def caveat(self) -> str:
        """What follows a verdict other than "The samples differ"."""
        if self.result.can_reject:
            return "That does not rule one out: it may be too small to find with this much data."
        return "Its p-value says nothing about the samples; the warning gives the cause."

    @property
    def found_by(self) -> str | None:
        """The part of a combined test that found the difference."""
        combined = self.result.reject and self.result.method == "auto"
        return PARTS.get(self.result.part) if combined else None

    @property
    def size(self) -> str | None:
        """The effect size in a word, if a difference was found and could be measured."""
        effect = self.result.effect_size
        if effect is None or not self.result.reject:
            return None
        if effect.low <= 0.5:
            return "uncertain"
        return next(word for least, word in _SIZES if effect.auc >= least)

    @property
    def separation(self) -> str | None:
        """The effect size and its interval in a sentence."""
        if (effect := self.result.effect_size) is None:
            return None
        digits = 0 if effect.high - effect.low > 0.04 else 1
        auc, low, high = (f"{share:.{digits}%}" for share in effect)
        return (
            f"Given one unseen {self.kind} of each sample, a model tells which is which {auc} "
            f"of the time (95% interval {low} to {high}; guessing gets 50%)."
        )

    @property
    def noise(self) -> float:
        """The importance that the luckiest of this many unchanged columns may reach."""
        return max(2.0, math.sqrt(2 * math.log(self.table.frame.shape[1])))

    @property
    def clear(self) -> bool:
        """Whether some column stands above the noise, or there is only one to blame."""
        scores = self.result.importances.values()
        return len(scores) == 1 or max(scores, default=0) >= self.noise

    @cached_property
    def changes(self) -> dict[str, str]:
        """How each top column changed, if the test rejects. If none is `clear`, the best guess."""
        if not self.result.reject:
            return {}
        ranked = list(self.result.importances.items())[:_TOP_COLUMNS]
        top = [each for each in ranked if each[1] >= self.noise] or ranked[:1]
        changes = {}
        for name, score in top:
            # A weak sign in the column by itself cannot account for a high score.
            needed = min(max(score / 2, 2.3), 4) if len(ranked) > 1 else 0
            joint = len(ranked) > 1 and score >= self.noise
            otherwise = JOINTLY if joint else "no clear change by itself"
            changes[name] = describe(*self.samples(name), needed) or otherwise
        return changes

    @property
    def joint(self) -> list[str]:
        """The top columns that show no change by themselves."""
        return [name for name, change in self.changes.items() if change == JOINTLY]

    def samples(self, name: str) -> tuple[pd.Series, pd.Series]:
        """A column's values in the first sample and in the second; see `weights_of`."""
        x, y = (self.table.frame[name].iloc[rows].set_axis(index) for rows, index in self._sides)
        return x, y

    @cached_property
    def _sides(self) -> list[tuple[slice | np.ndarray, pd.Index]]:
        """Each sample's rows and their index. Groups count as in the test: once each."""
        n_x, groups = self.table.n_x, self.table.groups
        if groups is None:
            return [
                (slice(n_x), pd.RangeIndex(n_x)),
                (slice(n_x, None), pd.RangeIndex(self.table.n_y)),
            ]
        x, y = np.split(groups, [n_x])
        paired = np.isin(x, y), np.isin(y, x)
        # Unpaired groups are compared only with those of the other sample.
        lone = paired[0].all() or paired[1].all()
        sides: list[tuple[slice | np.ndarray, pd.Index]] = []
        for start, own, kept in zip((0, n_x), (x, y), paired, strict=True):
            rows = np.flatnonzero(kept | (not lone))
            weights = 1 / np.bincount(own[rows])[own[rows]]
            weights *= weights.sum() / (weights @ weights)  # They sum to Kish's effective size.
            index = pd.MultiIndex.from_arrays([own[rows], weights], names=["group", "weight"])
            sides.append((start + rows, index))
        return sides

    def typical(self, side: int) -> list[int]:
        """The typical rows of the first (0) or second (1) sample, as rows of the table."""
        return [int(row) + side * self.table.n_x for row in self.result.typical_rows[side]]
