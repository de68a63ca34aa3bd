"""Whether the rows of one day resemble each other, in whatever order they come."""

import numpy as np
import pandas as pd
from scipy.special import fdtrc

_CELLS = 1_000_000  # Of a larger sample, random rows are looked at.
_LEVELS = 4  # The commonest labels of a column.
_RARE = 20  # With fewer rows off its commonest value, a column is too lumpy for an F test.
_CHANCE = 1e-4
_DESIGN_EFFECT = 1.5  # Here a test at 5% of a mean rejects 11% of the time.


def clustered_columns(frame: pd.DataFrame, days: np.ndarray) -> list[str]:
    """The columns of one sample that vary between days by more than chance, and enough to matter.

    The first is a one-way analysis of variance on ranks. The second is Kish's design effect: the
    factor by which the days multiply the variance of a column's mean.
    """
    rows = np.flatnonzero(~np.isnat(days))
    count, kept = len(rows), max(2000, _CELLS // max(1, frame.shape[1]))
    rows = np.random.default_rng(0).permutation(rows)[:kept]
    codes = pd.factorize(days[rows])[0]
    sizes = np.bincount(codes)
    between, within = len(sizes) - 1, len(rows) - len(sizes)
    if between < 1 or within < _RARE:
        return []
    scores = [(name, s) for name, values in frame.take(rows).items() for s in _scores(values)]
    found: dict[str, float] = {}
    for name, score in scores:
        sums, total = np.bincount(codes, score), score @ score
        explained = sums**2 @ (1 / sizes)
        ratio = explained / between / max((total - explained) / within, 1e-300)
        effect = 1 + (sums @ sums / total - 1) * count / len(rows)
        if fdtrc(between, within, ratio) < _CHANCE / len(scores) and effect > _DESIGN_EFFECT:
            found[name] = max(effect, found.get(name, 0))
    return sorted(found, key=lambda name: -found[name])


def _scores(values: pd.Series) -> list[np.ndarray]:
    """Centred ranks, or indicators of labels; and an indicator of the missing values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        scores = [values == label for label in values.value_counts().index[:_LEVELS]]
    else:
        scores = [values.rank()]
    floats = (each.astype(float) for each in (*scores, values.isna()))
    return [
        (each - each.mean()).fillna(0).to_numpy()
        for each in floats
        if each.count() - each.value_counts().max() >= _RARE
    ]
