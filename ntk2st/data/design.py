"""Each row's sample, group and stratum: all that a permutation sees."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ntk2st.errors import InputError

FEWEST_GROUPS = 2  # In each sample: one to train on, and one to test.
# Units that permutations within strata can hold, and those of each sample that a stratum keeps
# before its rows are bundled.
MOST_STRATIFIED, FEWEST_IN_STRATUM = 16_384, 4


@dataclass(frozen=True, eq=False)
class Design:
    """The labels, groups and strata of some rows.

    A group that is in both samples is paired.

    Attributes:
        first: Whether each row is of the first sample.
        groups: Each row's group, numbered from 0 with no gap. Without groups, each row is one.
        strata: Each row's stratum, if labels move only within those.
    """

    first: np.ndarray
    groups: np.ndarray
    strata: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def sides(self) -> np.ndarray:
        """For each group, 1 if it is in the first sample, −1 if in the second, and 0 if in both."""
        count = self.groups.max(initial=-1) + 1
        x, y = (np.bincount(self.groups[rows], minlength=count) > 0 for rows in self.masks)
        return x.astype(int) - y

    @property
    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the first sample, and those of the second."""
        return self.first, ~self.first

    @property
    def smaller(self) -> int:
        """The number of groups in the sample that has fewer."""
        return int(min((self.sides >= 0).sum(), (self.sides <= 0).sum()))

    @property
    def is_plain(self) -> bool:
        """Whether any row may change places with any other."""
        return self.strata is None and len(self.sides) == len(self)

    @property
    def is_uneven(self) -> bool:
        """Whether the groups differ in size."""
        return bool(np.ptp(np.bincount(self.groups)))

    @property
    def can_split(self) -> bool:
        """Whether each of two `folds` has both samples."""
        second, both, first = np.bincount(self.sides + 1, minlength=3)
        return bool(max(both, min(first, second)) >= FEWEST_GROUPS)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's share of its sample, where a group counts once and the strata's mix is equal.

        That mix is the one of Cochran, Mantel and Haenszel. Unpaired groups count only if the
        other sample has some too.
        """
        cells = 2 * self.groups + self.first
        weights = 1 / np.bincount(cells)[cells]
        kinds = np.where(self.sides[self.groups] == 0, 0, 1 + self._strata)
        y, x = np.bincount(2 * kinds + self.first, weights, 2 * kinds.max() + 2).reshape(-1, 2).T
        precision = x * y / np.maximum(x + y, 1)
        own = np.where(self.first, x[kinds], y[kinds])
        return weights * precision[kinds] / own / (precision.sum() or 1)

    @property
    def _strata(self) -> np.ndarray:
        return np.zeros(len(self), dtype=int) if self.strata is None else self.strata

    def check_size(self) -> None:
        """Refuse groups so few that one of two `folds` would lack a sample."""
        second, both, first = np.bincount(self.sides + 1, minlength=3)
        if not self.can_split:
            raise InputError(
                f"there are too few groups: {first} in the first sample only, {second} in the "
                f"second only and {both} in both, where a test needs {FEWEST_GROUPS} in each or "
                f"{FEWEST_GROUPS} in both"
            )

    def take(self, rows: np.ndarray) -> Self:
        """The rows under a mask, in their order."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, first=self.first[rows], groups=groups, strata=strata)

    def balanced(self) -> np.ndarray:
        """A mask of the first rows of each stratum, equally many of each sample."""
        if self.strata is None:
            return np.ones(len(self), dtype=bool)
        cells = 2 * self.strata + self.first
        sizes = np.bincount(cells, minlength=2 * self.strata.max() + 2).reshape(-1, 2)
        return places_within(cells) < sizes.min(1)[self.strata]

    def folds(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Each row's fold, in a random division into whole groups that is stratified by `sides`.

        The last fold is filled first, and so has a group of each sample.
        """
        fold = np.empty(len(self.sides), dtype=int)
        for side in (1, -1, 0):
            members = generator.permutation(np.flatnonzero(self.sides == side))
            fold[members] = count - 1 - np.arange(len(members)) % count
        return fold[self.groups]

    def matched(self, generator: np.random.Generator) -> list[Self]:
        """The rows of each test that has to reject: one, or two if unpaired groups differ in size.

        A mean of two rows is noisier than one of ten. So both sides of a paired group are cut to
        the smaller one, which treats them alike. That is the first test, exact if the groups are
        exchangeable with their sizes. In the second, each unpaired group is cut as well, to the
        size that has its rank in the other sample.
        """
        if len(self.sides) == len(self):
            return [self]
        cells = 2 * self.groups + self.first
        if self.strata is not None and len(self.sides) < len(
            np.unique(self.strata * len(self.sides) + self.groups)
        ):
            return [self._of_one_mix(generator)]
        sizes = np.bincount(cells, minlength=2 * len(self.sides)).reshape(-1, 2)
        limits = np.where(self.sides == 0, sizes.min(1), sizes.max(1))
        # Not by the rows' order, or those that stay of a larger group would all come early in it.
        places = places_within(cells, generator)
        paired = places < limits[self.groups]

        x, y = (np.flatnonzero(self.sides == side) for side in (1, -1))
        if len(x) and len(y):
            limits[x], limits[y] = _at_rank(limits[x], limits[y]), _at_rank(limits[y], limits[x])
        matched = paired & (places < limits[self.groups])
        masks = [paired] if (paired == matched).all() else [paired, matched]
        return [self.take(rows) for rows in masks]

    def _of_one_mix(self, generator: np.random.Generator) -> Self:
        """Groups that span strata, each cut to the fewest rows that any has in each stratum."""
        cells, count = 2 * self.groups + self.first, self._strata.max() + 1
        keys, inverse, sizes = np.unique(cells * count + self._strata, False, True, True)
        limits = np.full(count, len(self))
        np.minimum.at(limits, keys % count, sizes)
        limits[np.bincount(keys % count, minlength=count) < len(np.unique(cells))] = 0
        if not limits.any():
            raise InputError(
                "--given (given= in Python) needs each group to lie within one stratum, or some "
                "stratum to occur in every group; choose a column with fewer values"
            )
        kept = places_within(inverse, generator) < limits[self._strata]
        return replace(self.take(kept), strata=None)


def places_within(cells: np.ndarray, generator: np.random.Generator | None = None) -> np.ndarray:
    """Each entry's turn among those of its value, from 0: at random, or in their order."""
    order = np.lexsort((generator.random(len(cells)), cells) if generator else (cells,))
    places = np.empty_like(cells)
    places[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    return places


def _at_rank(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each size in ``own``, the same quantile of ``other``."""
    ranks = own.argsort(kind="stable").argsort()
    return np.sort(other)[(2 * ranks + 1) * len(other) // (2 * len(own))]
