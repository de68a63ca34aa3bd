"""What a permutation moves: rows, whole groups, or bundles of them."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntk2st.data.design import Design
from ntk2st.stats import labels, measure

MOST_UNITS = 4096  # With so many, bundling costs no power to speak of.
_FEWEST_BUNDLES = 64  # In the smaller sample, so that its labellings stay plentiful.
_CHUNK_ENTRIES = 1 << 21  # Relabellings and features are held 16 MB at a time.

Features = Callable[[slice], Tensor]  # Of some rows, ``(rows, m)``, made without any label.


class Units:
    """The exchangeable pieces of two samples.

    A group that is in one sample counts by its mean, and may be moved to the other. A group that
    is in both counts by the difference of its two means, and may have its sides swapped.

    Past ``most`` groups, equally many of one kind are tied at random into each bundle. Bundles
    are exchangeable too, and the mean difference over them is that over their rows, so the cost
    of the permutations stops growing. Groups that fill no bundle, and those beyond ``most``
    bundles of a much larger sample, sit out.

    Domingo-Enrich, Dwivedi and Mackey (2025) have the same idea in "Cheap Permutation Testing".

    Units are numbered at random, unless they are ``ordered``: then the labellings are those of
    the rows as they stand.

    With U the `means` of some features and c one of the `contrasts`, cᵀU is the mean difference
    under that labelling. Over all labellings it has mean 0 and covariance UᵀU.
    """

    def __init__(
        self,
        design: Design,
        generator: np.random.Generator,
        most: int = MOST_UNITS,
        ordered: bool = False,
    ) -> None:
        sides, self._generator = design.sides, generator
        size = max(1, min(math.ceil(len(sides) / most), design.smaller // _FEWEST_BUNDLES))
        shuffled: Any = np.asarray if ordered else generator.permutation
        kinds = [shuffled(np.flatnonzero(sides == side)) for side in (1, -1, 0)]
        a, b, self._pairs = (min(len(kind) // size, most) for kind in kinds)
        self._a, self._b = (a, b) if a and b else (0, 0)
        self._free = self._a + self._b

        # The paired units come last, and the number past them sits out.
        self._numbers = shuffled(np.arange(self._free))
        self._places = None if ordered else self._numbers.argsort()
        numbers = [*np.split(self._numbers, [self._a]), self._free + np.arange(self._pairs)]
        unit = np.full(len(sides), len(self))
        for kind, own in zip(kinds, numbers, strict=True):
            unit[kind[: size * len(own)]] = own.repeat(size)
        self._unit = torch.from_numpy(unit[design.groups])

        # The two mean differences are averaged by the precision that they have on single rows.
        free = self._a * self._b / max(self._free, 1)
        self._share = free / (free + self._pairs / 2 or 1)
        self._deviation = 1 / math.sqrt(free * (self._free - 1) or 1)
        cells = 2 * design.groups + design.first
        paired = np.where(design.first, 1, -1) * (1 - self._share) / max(self._pairs, 1)
        weights = np.where(sides[design.groups] == 0, paired, self._share * self._deviation)
        self._weights = torch.from_numpy(weights / (size * np.bincount(cells)[cells]))

    def __len__(self) -> int:
        return self._free + self._pairs

    def means(self, features: Features) -> Tensor:
        """U, ``(units, m)``. The rows pass in chunks, so their features are never all held."""
        origin = features(slice(0, 1))
        step = max(64, _CHUNK_ENTRIES // max(1, origin.shape[1]))
        sums = origin.new_zeros(len(self) + 1, origin.shape[1])
        for start in range(0, len(self._unit), step):
            rows = slice(start, start + step)
            # Measured from one row, a constant feature is exactly 0.
            weighted = (features(rows) - origin).mul_(self._weights[rows, None].to(origin))
            sums.index_add_(0, self._unit[rows].to(sums.device), weighted)
        sums[: self._free] -= sums[: self._free].mean(0)
        return sums[:-1]

    def standardised(self, means: Tensor) -> Tensor:
        """U scaled so that each cᵀU is a standard score, or 0 for a feature that is constant.

        One that rests on a few units, such as a rare label, jumps whenever those fall into a small
        sample. It is shrunk by its kurtosis, or it would drown out the others.
        """
        norms = means.norm(dim=0)
        means = means / norms.where(norms > 1e-12, math.inf)
        if self._free:
            excess = self._free**2 / (self._a * self._b) - 6
            if excess > 0:
                means /= (1 + excess / 2 * means[: self._free].pow(4).sum(0)) ** 0.25
        return means

    def contrasts(self, count: int, exhaust: bool = True) -> Iterator[Tensor]:
        """Chunks ``(b, units)`` in float64: the true labelling alone, then ``count`` others.

        With ``exhaust``, all the others once if they are no more than that.
        """
        true = np.repeat([1 / (self._a or 1), -1 / (self._b or 1)], [self._a, self._b])
        yield self._placed(torch.from_numpy(true[None]), np.ones((1, self._pairs)))
        draw = relabellings if exhaust and not self._pairs else random_relabellings
        step = max(1, _CHUNK_ENTRIES // max(1, len(self)))
        chunks = (
            draw(self._a, self._b, count, self._generator)
            if self._free
            else torch.zeros(count, 0).double().split(step)
        )
        for chunk in chunks:
            for part in chunk.split(step):
                yield self._placed(
                    part, self._generator.choice([-1.0, 1], (len(part), self._pairs))
                )

    def floor(self, count: int, signed: bool) -> float:
        """About the smallest p-value that ``count`` other labellings can give.

        Unless the statistic is ``signed``, a labelling ties with its opposite if that is one too.
        """
        free = math.lgamma(self._free + 1) - math.lgamma(self._a + 1) - math.lgamma(self._b + 1)
        ties = 1 if signed or self._a != self._b else 2
        return min(1.0, max(ties * math.exp(-free - self._pairs * math.log(2)), 1 / (count + 1)))

    def _placed(self, free: Tensor, signs: np.ndarray) -> Tensor:
        placed = (free if self._places is None else free[:, self._places]) / self._deviation
        return torch.cat([placed, torch.from_numpy(signs)], dim=1) if self._pairs else placed


def relabellings(
    n_x: int, n_y: int, count: int, generator: np.random.Generator
) -> Iterator[Tensor]:
    """Other ways to divide the rows, as chunks ``(b, n)`` of contrasts 1/n_x and −1/n_y.

    A contrast times the scores is T under that labelling. They are ``count`` random draws, or
    every division but the true one if that makes no more than ``count``.
    """
    n = n_x + n_y
    size = max(1, _CHUNK_ENTRIES // n)
    # C(n, k) is slow for large k, and already past a million at k = 12.
    if math.comb(n, min(n_x, n_y, 12)) - 1 <= count:
        divisions = islice(combinations(range(n), n_x), 1, None)
        while chunk := list(islice(divisions, size)):
            contrasts = torch.full((len(chunk), n), -1 / n_y, dtype=torch.float64)
            yield contrasts.scatter_(1, torch.tensor(chunk), 1 / n_x)
    else:
        yield from random_relabellings(n_x, n_y, count, generator)


def random_relabellings(
    n_x: int, n_y: int, count: int, generator: np.random.Generator
) -> Iterator[Tensor]:
    """As `relabellings`, but always ``count`` independent draws."""
    true = (labels(n_x, n_y) * measure(n_x, n_y)).numpy()
    size = max(1, _CHUNK_ENTRIES // len(true))
    for start in range(0, count, size):
        copies = np.tile(true, (min(size, count - start), 1))
        yield torch.from_numpy(generator.permuted(copies, axis=1, out=copies))
