"""Even out the sizes of groups: a mean of two rows is noisier than one of ten."""

import numpy as np

from ntk2st.data.pooled import Pooled
from ntk2st.seeding import Seed


def matchings(pooled: Pooled, seed: Seed) -> list[Pooled]:
    """The rows of each test that has to reject: one, or two if unpaired groups differ in size.

    Both sides of a paired group are cut to the smaller one, which treats them alike. That is the
    first test, exact if the groups are exchangeable with their sizes. In the second, each unpaired
    group is cut as well, to the size that has its rank in the other sample.
    """
    if len(pooled.sides) == len(pooled):
        return [pooled]
    generator, cells = seed.generator("matching"), 2 * pooled.groups + pooled.first
    sizes = np.bincount(cells, minlength=2 * len(pooled.sides)).reshape(-1, 2)
    limits = np.where(pooled.sides == 0, sizes.min(1), sizes.max(1))
    # Not by the pooled order, or the rows that stay of a larger group would all come early in it.
    order = np.lexsort((generator.random(len(cells)), cells))
    places = np.empty_like(cells)
    places[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    paired = places < limits[pooled.groups]

    x, y = (np.flatnonzero(pooled.sides == side) for side in (1, -1))
    if len(x) and len(y):
        limits[x], limits[y] = _at_rank(limits[x], limits[y]), _at_rank(limits[y], limits[x])
    matched = paired & (places < limits[pooled.groups])
    masks = [paired] if (paired == matched).all() else [paired, matched]
    return [pooled.take(rows) for rows in masks]


def _at_rank(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each size in ``own``, the same quantile of ``other``."""
    ranks = own.argsort(kind="stable").argsort()
    return np.sort(other)[(2 * ranks + 1) * len(other) // (2 * len(own))]
