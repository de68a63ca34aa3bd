"""What a permutation moves: rows, whole groups, or bundles of them."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ntk2st.data.pooled import Pooled
from ntk2st.stats import log_divisions, random_relabellings, relabellings

MOST_UNITS = 4096
_FEWEST_BUNDLES = 64  # In the smaller sample.
_CHUNK_ENTRIES = 1 << 21

Features = Callable[[slice], Tensor]  # Of some rows, ``(rows, m)``, made without any label.


class Units:
    """The exchangeable pieces of two samples.

    A group that is in one sample counts by its mean, and may be dealt to the other. A group that
    is in both counts by the difference of its two means, and may have its sides swapped.

    Past ``most`` groups, equally many of one kind are tied at random into each bundle. Bundles
    are exchangeable too, and the mean difference over them is that over their rows, so the cost
    of the permutations stops growing. Groups that fill no bundle, and those beyond ``most``
    bundles of a much larger sample, sit out.

    With U the `means` of some features and c one of the `contrasts`, cᵀU is the mean difference
    under that labelling. Over all labellings it has mean 0 and covariance UᵀU.
    """

    def __init__(
        self, pooled: Pooled, generator: np.random.Generator, most: int = MOST_UNITS
    ) -> None:
        sides, self._generator = pooled.sides, generator
        size = max(1, min(math.ceil(len(sides) / most), pooled.smaller // _FEWEST_BUNDLES))
        kinds = [generator.permutation(np.flatnonzero(sides == side)) for side in (1, -1, 0)]
        a, b, self._pairs = (min(len(kind) // size, most) for kind in kinds)
        self._a, self._b = (a, b) if a and b else (0, 0)
        self._free = self._a + self._b

        # Units are numbered at random, the paired ones last; the number past them sits out.
        self._numbers = generator.permutation(self._free)
        numbers = [*np.split(self._numbers, [self._a]), self._free + np.arange(self._pairs)]
        unit = np.full(len(sides), len(self))
        for kind, own in zip(kinds, numbers, strict=True):
            unit[kind[: size * len(own)]] = own.repeat(size)
        self._unit = torch.from_numpy(unit[pooled.groups])

        # The two mean differences are averaged by the precision that they have on single rows.
        free = self._a * self._b / max(self._free, 1)
        self._share = free / (free + self._pairs / 2 or 1)
        self._deviation = 1 / math.sqrt(free * (self._free - 1) or 1)
        cells = 2 * pooled.groups + pooled.first
        paired = np.where(pooled.first, 1, -1) * (1 - self._share) / max(self._pairs, 1)
        weights = np.where(sides[pooled.groups] == 0, paired, self._share * self._deviation)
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
            sums.index_add_(0, self._unit[rows], weighted)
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

    @property
    def log_labellings(self) -> float:
        """The logarithm of the number of labellings."""
        return log_divisions(self._a, self._b) + self._pairs * math.log(2)

    @property
    def mirrored(self) -> bool:
        """Whether the opposite of a labelling is one too."""
        return self._a == self._b

    def _placed(self, free: Tensor, signs: np.ndarray) -> Tensor:
        placed = free[:, self._numbers.argsort()] / self._deviation
        return torch.cat([placed, torch.from_numpy(signs)], dim=1)
