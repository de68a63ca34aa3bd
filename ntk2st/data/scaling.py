"""Scaling that cannot leak: it sees the pooled rows, and neither their labels nor their order."""

import numpy as np

_LINEAR_RANGE = 4.0
_LOG_RANGE = 3.0
_SQUARED_LENGTH = 4.0


def standardise(rows: np.ndarray) -> np.ndarray:
    """Centre each column and give it unit variance, after taming its outliers.

    Without the taming, one wild cell would set a column's scale and flatten every other value.
    Values within a few typical deviations of the median keep their spacing, and those further
    out grow logarithmically towards a bound. The order of the values is kept. Constant
    columns become 0.
    """
    # Scaled first, since differences of numbers near the largest float overflow.
    rows = rows / _or_one(np.abs(rows).max(0))
    rows -= np.median(rows, axis=0)
    distance = np.abs(rows)
    typical = np.quantile(distance, 0.68, axis=0)  # One standard deviation, for a Gaussian.
    typical = np.maximum(np.where(typical > 0, typical, distance.max(0)), 1e-300)
    rows = np.tanh(np.arcsinh(rows / (_LINEAR_RANGE * typical)) / _LOG_RANGE)
    rows -= rows.mean(0)
    return rows / _or_one(rows.std(0))


def for_plain_sgd(rows: np.ndarray) -> np.ndarray:
    """Scale centred rows to a mean squared length of 4.

    The paired network's kernel operator then has trace about 3 + 3·4 = 15 whatever the number of
    columns, and SGD at the paper's rate of 0.1 is stable for eigenvalues up to 20.
    """
    squared_length = np.square(rows).sum() / len(rows)
    return rows * np.sqrt(_SQUARED_LENGTH / (squared_length or 1.0))


def _or_one(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1.0)
