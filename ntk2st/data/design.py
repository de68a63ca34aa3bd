"""Which sample each row is in, and which rows belong together: all that a permutation sees."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ntk2st.errors import InputError

FEWEST_GROUPS = 2  # In each sample: one to train on, and one to test.


@dataclass(frozen=True, eq=False)
class Design:
    """The labels and the groups of some rows.

    A group that is in both samples is paired.

    Attributes:
        first: Whether each row is of the first sample.
        groups: Each row's group, numbered from 0 with no gap. Without groups, each row is one.
    """

    first: np.ndarray
    groups: np.ndarray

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

    def check_size(self) -> None:
        """Refuse groups so few that one of two `folds` would lack a sample."""
        second, both, first = np.bincount(self.sides + 1, minlength=3)
        if max(both, min(first, second)) < FEWEST_GROUPS:
            raise InputError(
                f"there are too few groups: {first} in the first sample only, {second} in the "
                f"second only and {both} in both, where a test needs {FEWEST_GROUPS} in each or "
                f"{FEWEST_GROUPS} in both"
            )

    def take(self, rows: np.ndarray) -> Self:
        """The rows under a mask, in their order."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, first=self.first[rows], groups=groups)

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
        sizes = np.bincount(cells, minlength=2 * len(self.sides)).reshape(-1, 2)
        limits = np.where(self.sides == 0, sizes.min(1), sizes.max(1))
        # Not by the rows' order, or those that stay of a larger group would all come early in it.
        order = np.lexsort((generator.random(len(cells)), cells))
        places = np.empty_like(cells)
        places[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
        paired = places < limits[self.groups]

        x, y = (np.flatnonzero(self.sides == side) for side in (1, -1))
        if len(x) and len(y):
            limits[x], limits[y] = _at_rank(limits[x], limits[y]), _at_rank(limits[y], limits[x])
        matched = paired & (places < limits[self.groups])
        masks = [paired] if (paired == matched).all() else [paired, matched]
        return [self.take(rows) for rows in masks]


def _at_rank(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each size in ``own``, the same quantile of ``other``."""
    ranks = own.argsort(kind="stable").argsort()
    return np.sort(other)[(2 * ranks + 1) * len(other) // (2 * len(own))]
