"""Cells: sets of pooled rows that are defined without the labels, from the values as read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

Kind = Literal[
    "value", "missing", "under", "over", "rounded", "rare", "unusual", "relation", "near"
]
_RATIO = 1.45  # Between the sizes of successive tails.
_RARE = np.array([1, 2, 4, 8])
_UNUSUAL = np.array([0.01, 0.04, 0.15, 0.35])
_DECIMALS = range(-2, 5)
_SPIKE = 5  # A value stands out if it is this many times as common as those beside it.


@dataclass(frozen=True, eq=False)
class Runs:
    """Cells that are each a stretch of one ordering of the rows.

    Attributes:
        family: The cells that these share their part of alpha with.
        columns: Those of the table that define them.
        kind: How they do.
        marks: What tells each cell from the others: its value, its threshold, or its centre.
        order: Rows, of which cell i has those from ``starts[i]`` to ``stops[i]``.
        about: The `Relation`, if there is one.
    """

    family: str
    columns: tuple[str, ...]
    kind: Kind
    marks: np.ndarray
    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    about: Any = None

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    def counts(self, marked: np.ndarray) -> np.ndarray:
        """How many of each cell's rows are under a mask; or of weights, their sum."""
        totals = np.zeros(len(self.order) + 1, dtype=np.result_type(marked, np.int64))
        marked[self.order].cumsum(out=totals[1:])
        return totals[self.stops] - totals[self.starts]

    def rows(self, index: int) -> np.ndarray:
        return self.order[self.starts[index] : self.stops[index]]

    def conditions(self, index: int) -> list[tuple["Runs", int]]:
        """The cells that this one is the intersection of."""
        return [(self, index)]


@dataclass(frozen=True, eq=False)
class Crossed:
    """The intersections of every two of some cells that are of different columns."""

    cells: Sequence[tuple[Runs, int]]
    n: int
    family: str = field(default="pairs", init=False)

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.counts(np.ones(self.n, dtype=bool))

    def counts(self, marked: np.ndarray) -> np.ndarray:
        bits, table = self._bits, np.zeros((len(self.cells),) * 2, dtype=np.int64)
        for index, own in enumerate(bits & _packed(marked)):
            table[index, index + 1 :] = np.bitwise_count(own & bits[index + 1 :]).sum(1)
        return table[self._pairs]

    def rows(self, index: int) -> np.ndarray:
        first, second = (self._bits[each[index]] for each in self._pairs)
        return np.flatnonzero(np.unpackbits((first & second).view(np.uint8)).view(bool))

    def conditions(self, index: int) -> list[tuple[Runs, int]]:
        return [self.cells[each[index]] for each in self._pairs]

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        owners = np.unique([runs.columns[0] for runs, _ in self.cells], return_inverse=True)[1]
        return np.nonzero(np.triu(owners[:, None] != owners))

    @cached_property
    def _bits(self) -> np.ndarray:
        masks = (np.bincount(runs.rows(at), minlength=self.n) > 0 for runs, at in self.cells)
        return np.array([_packed(mask) for mask in masks])


def _packed(mask: np.ndarray) -> np.ndarray:
    bits = np.zeros(-(-len(mask) // 64), dtype=np.uint64)
    packed = np.packbits(mask)
    bits.view(np.uint8)[: len(packed)] = packed
    return bits


def of_column(name: str, values: np.ndarray, kind: str) -> Iterator[Runs]:
    """The cells of a column, given as floats with NaN where missing.

    Each value that repeats; the rows whose value is rare; both tails; and the numbers that are
    round. The family "odd" holds the few cells that look like a fault before any label is seen:
    blanks, numbers beyond a wide gap, and a number far commoner than its neighbours.

    Args:
        name: Of the column.
        values: Labels by their codes, and dates in days.
        kind: ``"number"``, ``"date"`` or ``"category"``.
    """
    order = values.argsort().astype(np.int32)
    n, present = len(values), len(values) - int(np.isnan(values).sum())
    values = values[order[:present]]

    def runs(family: str, how: Kind, marks: Any, starts: Any, stops: Any, by: Any = order) -> Runs:
        marks, starts, stops = np.broadcast_arrays(np.atleast_1d(marks), starts, stops)
        kept = (stops > starts) & (stops - starts < n)
        return Runs(family, (name,), how, marks[kept], by, starts[kept], stops[kept])

    def lowest(family: str, how: Kind, keys: np.ndarray, marks: np.ndarray) -> Iterator[Runs]:
        """For each mark, the rows whose key is no larger."""
        by = keys.argsort(kind="stable")
        stops, firsts = np.unique(keys[by].searchsorted(marks, "right"), return_index=True)
        kept = stops < present
        yield runs(family, how, marks[firsts][kept], 0, stops[kept], order[by])

    if present < n:
        yield runs("odd", "missing", np.nan, present, n)
    starts = np.flatnonzero(np.concatenate([[present > 0], values[1:] != values[:-1]]))
    counts = np.diff(starts, append=present)
    if len(starts) < 2:
        return
    if len(starts) < present:
        repeats = (counts > 1) & ((len(starts) > 2 or present < n) | (starts > 0))
        yield runs(
            "values", "value", *(e[repeats] for e in (values[starts], starts, starts + counts))
        )
        yield from lowest(
            "rare", "rare", counts.clip(max=127).astype(np.int8).repeat(counts), _RARE
        )
    if kind == "category" or len(starts) == 2:
        return

    values = values.clip(-1e300, 1e300)  # So that no difference overflows.
    under, over = tails(values), -tails(-values[::-1])
    yield runs("tails", "under", under, 0, values.searchsorted(under))
    yield runs("tails", "over", over, values.searchsorted(over, "right"), present)
    low, middle, high = values[[present // 4, present // 2, 3 * present // 4]]
    if len(starts) < present:
        beside = np.maximum(np.append(counts[1:], 1), np.append(1, counts[:-1]))
        spikes = counts >= _SPIKE * beside
        yield runs("odd", "value", *(e[spikes] for e in (values[starts], starts, starts + counts)))
    inner = np.minimum(np.abs(values[1:] - middle), np.abs(values[:-1] - middle))
    gaps = 1 + np.flatnonzero(np.diff(values) > np.maximum(inner / 2, high - low))
    if len(gaps):
        marks, below = roundest(values[gaps - 1], values[gaps]), values[gaps] <= middle
        yield runs(
            "odd", "under", -roundest(-values[gaps], -values[gaps - 1])[below], 0, gaps[below]
        )
        yield runs("odd", "over", marks[~below], gaps[~below], present)
    if kind == "number":
        yield from lowest("rare", "rounded", decimals(values), np.array(_DECIMALS))


def of_pair(names: tuple[str, str], first: np.ndarray, second: np.ndarray) -> Runs:
    """Rows whose two values seldom go together, as a city with another country; given as codes.

    The measure is the pair's count over that of the rarer of its two values.
    """
    pairs = pd.factorize(first * (second.max() + 1) + second)[0]
    both, one, other = (np.bincount(codes)[codes] for codes in (pairs, first, second))
    levels = _UNUSUAL.searchsorted(both / np.minimum(one, other)).astype(np.int8)
    stops, firsts = np.unique(np.bincount(levels, minlength=5).cumsum()[:-1], return_index=True)
    kept = (stops > 0) & (stops < len(first) / 4)
    order = levels.argsort(kind="stable")[: stops[kept].max(initial=0)]
    marks, stops = _UNUSUAL[firsts][kept], stops[kept]
    return Runs("unusual", names, "unusual", marks, order, 0 * stops, stops)


def tails(values: np.ndarray) -> np.ndarray:
    """Round thresholds with about 1, 2, 3, 4, 6, 9, … of the sorted values under them, to half."""
    sizes = len(values) / 1.7 / _RATIO ** np.arange(np.log(len(values)) / np.log(_RATIO))
    edges = np.unique(sizes.astype(int))
    low, high = values[edges[:-1]], values[edges[1:]]
    return -roundest(-high[low < high], -low[low < high])


def roundest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A number with few digits in each interval [low, high).

    Example:
        >>> roundest(np.array([52.0, 0.31, -3.0]), np.array([68.0, 0.36, 4.0])).tolist()
        [60.0, 0.35, 0.0]
    """
    power = np.floor(np.log10(np.maximum(high - low, 1e-290)))[:, None]
    # Dividing by a power of ten gives the float that the digits would; multiplying by 0.1 does not.
    up, down = 10.0 ** power.clip(min=0), 10.0 ** (-power).clip(min=0)
    steps = np.array([100, 10, 5, 2, 1]) * up
    tried = np.ceil(low[:, None] * down / steps) * steps / down + 0.0
    inside = (tried >= low[:, None]) & (tried < high[:, None])
    return np.where(inside.any(1), tried[np.arange(len(low)), inside.argmax(1)], low)


def decimals(values: np.ndarray) -> np.ndarray:
    """The decimals that each number needs: from −2, for hundreds, to 5 for any more."""
    needed = np.full(len(values), _DECIMALS.stop, dtype=np.int8)
    sizes = abs(values).clip(max=1e20)
    for digits in reversed(_DECIMALS):
        scaled = sizes * 10.0**digits
        # A float32's error is allowed only where chance would seldom come as close.
        slack = scaled * np.where(scaled < 1e4, 1.2e-7, 4e-16)
        needed[(abs(scaled - np.rint(scaled)) <= slack) & (scaled < 1e12)] = digits
    return needed
