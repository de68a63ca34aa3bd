"""A few words on how one column differs between the samples.

Each aspect of a column gets a rough standard score. The scores only choose the words: they are
taken on all rows, after the test, and are no p-values.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk2st.explain.values import (
    as_numbers,
    is_dates,
    level_counts,
    share,
    spelt_apart,
    weights_of,
)
from ntk2st.terminal import printable


class _Sign(NamedTuple):
    score: float
    words: str


def describe(x: pd.Series, y: pd.Series, needed: float = 0.0) -> str | None:
    """The one or two plainest changes from ``x`` to ``y``, if any scores ``needed``.

    Example:
        >>> x = pd.Series(np.arange(101.0))
        >>> describe(x, x + 30)
        'median 50 -> 80'
    """
    signs = list(_missing(x, y))
    if x.count() and y.count():
        signs += (_of_labels if x.dtype == "category" else _of_numbers)(x.dropna(), y.dropna())
        if x.dtype != "category" and "group" in x.index.names:
            signs += _within_pairs(x.dropna(), y.dropna())
    signs.sort(reverse=True)
    if not signs or signs[0].score < needed:
        return None
    also = [sign for sign in signs[1:2] if sign.score >= max(4, signs[0].score / 3)]
    return "; ".join(sign.words for sign in signs[:1] + also)


def _missing(x: pd.Series, y: pd.Series) -> Iterator[_Sign]:
    counts = np.array([np.bincount(each.isna(), weights_of(each), 2) for each in (x, y)])
    if counts[:, 1].any():
        yield _Sign(_score(counts, np.arange(2)), f"missing {_shares(counts, 1)}")


def _within_pairs(x: pd.Series, y: pd.Series) -> Iterator[_Sign]:
    """The sign test of groups that are in both samples, whose own levels would hide a change."""
    first, second = (
        pd.Series(as_numbers(each), each.index).groupby("group").mean() for each in (x, y)
    )
    steps = (second - first).dropna()
    up, down = int((steps > 0).sum()), int((steps < 0).sum())
    if up != down:
        words = (
            f"{'higher' if up > down else 'lower'} in {max(up, down):,} of {len(steps):,} groups"
        )
        if not is_dates(x) and (typical := steps.median()) * (up - down) > 0:
            ratios = (steps / first).dropna() if first.min() > 0 else None
            size = f"{abs(typical):.3g}" if ratios is None else share(abs(ratios.median()))
            words += f", typically by {size}" if ratios is None or ratios.median() < 0.99 else ""
        yield _Sign(abs(up - down) / math.sqrt(up + down), words)


def _of_labels(x: pd.Series, y: pd.Series) -> Iterator[_Sign]:
    levels, counts = level_counts(x, y)
    sizes, pooled = counts.sum(1), counts.sum(0)
    if len(levels) < 2:
        return
    if len(levels) > max(20, pooled.sum() / 2):
        words = f"{len(levels):,} labels, of which {counts.all(0).sum():,} are in both samples"
        yield _Sign(_score(counts, _ranks(pooled)), words)
    gaps = counts[1] / sizes[1] - counts[0] / sizes[0]
    common = pooled / pooled.sum()
    scores = gaps / np.sqrt(common * (1 - common) * (1 / sizes).sum())
    # The largest of many scores is large by luck alone.
    luck = math.sqrt(2 * math.log(len(levels) / 2)) / 2
    for level in {scores.argmax(), scores.argmin()} if len(levels) > 2 else {1}:
        label = printable(levels[level], 30)
        yield _Sign(abs(scores[level]) - luck, f"'{label}' {_shares(counts, level)}")
    if len(levels) > 20:
        freedom = len(levels) - 1
        excess = (scores**2 @ (1 - common) - freedom) / math.sqrt(2 * freedom)
        if np.abs(scores).max() - luck < min(excess, 4):
            yield _Sign(excess, f"the shares of many of its {len(levels):,} labels")


def _of_numbers(x: pd.Series, y: pd.Series) -> Iterator[_Sign]:
    dates, (values, counts) = is_dates(x), level_counts(x, y)
    if len(values) < 2:
        return

    def quantiles(*levels: float) -> np.ndarray:
        return np.array(
            [np.quantile(values, levels, method="inverted_cdf", weights=each) for each in counts]
        )

    ranks = _ranks(counts.sum(0))
    shift = _score(counts, ranks)
    (first,), (second,) = quantiles(0.5)
    moved = len(values) > 2 and first != second
    if moved:
        yield _Sign(shift, "median {} -> {}".format(*spelt_apart([first, second], dates)))

    # Far tails are where a change of spread shows first.
    spread = _score(counts, (ranks - 0.5) ** 4)
    ends = quantiles(0.05, 0.95)
    widths = ends[:, 1] - ends[:, 0]
    stretched = len(values) > 2 and spread > shift / 2 and np.ptp(widths) > 0.05 * widths.max()
    if stretched:
        words = "middle 90% ({} to {}) -> ({} to {})"
        yield _Sign(spread, words.format(*spelt_apart(ends.ravel(), dates)))

    # Any other change moves the share of one value, or of the values above one.
    equal, above = _shapes(values, counts, dates)
    other = above if above.score > 1.1 * equal.score else equal
    if other.score > 1.3 * max(shift * moved, spread * stretched):
        yield other


def _shapes(values: np.ndarray, counts: np.ndarray, dates: bool) -> Iterator[_Sign]:
    sizes = counts.sum(1, keepdims=True)
    above = counts[:, ::-1].cumsum(1)[:, -2::-1]
    for relation, inside in (("equal to", counts), ("after" if dates else "above", above)):
        common = inside.sum(0) / sizes.sum()
        gaps = np.abs(inside[0] / sizes[0] - inside[1] / sizes[1])
        scores = gaps / np.sqrt(common * (1 - common) * (1 / sizes).sum())
        # One row more of pooled weight keeps a lone extreme value from winning.
        scores *= np.sqrt(1 - 1 / (np.minimum(common, 1 - common) * sizes.sum() + 1))
        at = len(scores) - 1 - scores[::-1].argmax()
        luck = min(1.2, math.log(len(values) / 2) / 3)
        table = np.stack([sizes[:, 0] - inside[:, at], inside[:, at]], axis=1)
        value = spelt_apart([values[at], *np.quantile(values, [0.25, 0.75])], dates)[0]
        yield _Sign(scores[at] - luck, f"{relation} {value}: {_shares(table, 1)}")


def _ranks(pooled: np.ndarray) -> np.ndarray:
    """The mid-rank of each level, between 0 and 1."""
    return (pooled.cumsum() - pooled / 2) / pooled.sum()


def _score(counts: np.ndarray, values: np.ndarray) -> float:
    """The gap between the samples' means of a value given to each level, in standard errors."""
    sizes, weights = counts.sum(1), counts.sum(0) / counts.sum()
    variance = weights @ (values - weights @ values) ** 2
    first, second = counts @ values / sizes
    return abs(first - second) / math.sqrt(variance * (1 / sizes).sum()) if variance > 1e-18 else 0


def _shares(counts: np.ndarray, level: int) -> str:
    return " -> ".join(map(share, counts[:, level] / counts.sum(1)))
