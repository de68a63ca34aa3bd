"""Scaling that cannot leak: it sees the pooled rows, and neither their labels nor their order."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

_LINEAR_RANGE = 4.0
_LOG_RANGE = 3.0
_SQUARED_LENGTH = 4.0


@dataclass(frozen=True)
class Scaling:
    """The map x ↦ (tame(x) − mean)·factor of float64 rows, column by column.

    Without the taming, one wild cell would set a column's scale and flatten every other value.
    Values within a few typical deviations of the median keep their spacing, and those further
    out grow logarithmically towards a bound. The order of the values is kept.

    Attributes:
        taming: Each column's largest size; and, in that unit, its median and typical deviation.
    """

    mean: Tensor
    factor: Tensor
    taming: tuple[Tensor, Tensor, Tensor] | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        if self.taming is not None:
            peak, median, typical = (part.to(rows) for part in self.taming)
            rows = (
                ((rows / peak - median) / (_LINEAR_RANGE * typical)).asinh() / _LOG_RANGE
            ).tanh()
        return (rows - self.mean.to(rows)) * self.factor.to(rows)

    def for_plain_sgd(self, rows: Tensor) -> "Scaling":
        """The same, shrunk or stretched to give these rows a mean squared length of 4.

        The paired network's kernel operator then has trace about 3 + 3·4 = 15 whatever the number
        of columns, and SGD at the paper's rate of 0.1 is stable for eigenvalues up to 20.
        """
        squared_length = self(rows).square().sum().item() / len(rows)
        return replace(self, factor=self.factor * (_SQUARED_LENGTH / (squared_length or 1)) ** 0.5)


def centring(rows: Tensor) -> Scaling:
    """Subtract each column's mean, and no more."""
    return Scaling(rows.mean(0), rows.new_ones(()))


def standardising(rows: Tensor) -> Scaling:
    """Tame each column, centre it and give it unit variance. Constant columns become 0."""
    values = rows.numpy()
    # Divided first, since differences of numbers near the largest float overflow.
    peak = np.abs(values).max(0)
    peak = np.where(peak > 0, peak, 1.0)
    median = np.median(values / peak, axis=0)
    distance = np.abs(values / peak - median)
    typical = np.quantile(distance, 0.68, axis=0)  # One standard deviation, for a Gaussian.
    typical = np.maximum(np.where(typical > 0, typical, distance.max(0)), 1e-300)
    taming = (torch.from_numpy(peak), torch.from_numpy(median), torch.from_numpy(typical))
    tamed = Scaling(rows.new_zeros(()), rows.new_ones(()), taming)(rows)
    spread = tamed.std(0, correction=0)
    return Scaling(tamed.mean(0), 1 / spread.where(spread > 1e-100, 1.0), taming)
