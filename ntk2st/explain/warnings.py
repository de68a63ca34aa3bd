"""Reasons to doubt a verdict that the data alone can show."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ntk2st.explain.clusters import clustered_columns
from ntk2st.io.tables.sample import counted, quote
from ntk2st.io.tables.table import Table

_MIN_ROWS = 10  # In each sample; among fewer, any pattern may be chance.
_SERIAL_ROWS = 2000
_SERIAL_CORRELATION = 0.2
_NAMED = 4
# Three words, or a stretch of a script that has no spaces.
_WORDS = re.compile(r"([^\W\d]\S*\s+){2}\S*[^\W\d]{2}|[\u0e00-\u0eff\u3040-\u9fff]{8}")
_FEW_REPEATS = 0.05  # A smaller share of the rows is too few to judge by where they fall.
_NEAR_COLUMNS = 32  # Rows of more columns seldom coincide.


def data_warnings(table: Table) -> list[str]:
    """A sentence for each sign of columns that give the sample away, or of dependent rows."""
    if min(table.n_x, table.n_y) < _MIN_ROWS:
        return []
    if table.features is not None:
        flat = np.ascontiguousarray(table.features).reshape(len(table.frame), -1)
        keys = flat.view(np.dtype((np.void, flat[0].nbytes))).ravel()
        return [*_repeats(table, np.unique(keys, return_inverse=True)[1], 0), *_lone_groups(table)]

    frame, faults = _one_column_each(table), dict[str, list[str]]()
    for name, values in frame.items():
        if name not in table.vectors and (fault := _telltale(values, table.n_x)):
            faults.setdefault(fault, []).append(name)
    flagged = [name for names in faults.values() for name in names]
    told = [
        f"{_columns(names)}: {fault.format(quote(names[0]))}" for fault, names in faults.items()
    ]
    bookkeeping = [*faults.get(_COUNTER, ()), *faults.get(_UNIQUE, ())]
    if len(bookkeeping) < frame.shape[1]:
        keys, by_chance = _row_keys(rest := frame.drop(columns=bookkeeping))
        told += _repeats(table, keys, 0 if list(rest) == list(table.vectors) else by_chance)
    others = frame.drop(columns=flagged)
    dependence = [*_days(table, others)] or _serial(table, others)
    return [*told, *dependence, *_lone_groups(table)]


def _one_column_each(table: Table) -> pd.DataFrame:
    """The frame, with a random projection in the place of each embedding."""
    if not table.vectors:
        return table.frame
    frame = table.frame.drop(columns=list(table.vector_of))
    for name, parts in table.vectors.items():
        weights = np.random.default_rng(0).uniform(-1, 1, len(parts)) / len(parts)
        # Term by term, since a product of matrices may round two equal rows differently.
        terms = zip(weights, parts, strict=True)
        frame[name] = sum(weight * table.frame[part].to_numpy() for weight, part in terms)
    return frame


_REMEDY = "leave it out with --ignore (ignore= in Python)."
_COUNTER = (
    "the values look like row numbers or IDs, which can tell the samples apart although nothing "
    f"changed; {_REMEDY}"
)
_UNIQUE = (
    "nearly every row has a label of its own, as with an ID, and such labels cannot be compared; "
    f"{_REMEDY}"
)
_TEXT = (
    "this looks like free text, of which only whole cells are compared. Compare what it says with "
    f"--text {{}} (in Python, pass a column of its embeddings), or {_REMEDY}"
)
_APART = (
    "the samples have next to no values in common, which alone makes them differ. If that is as "
    f"expected, as with a timestamp or an ID, {_REMEDY}"
)


def _telltale(values: pd.Series, n_x: int) -> str | None:
    sides = [side.dropna() for side in (values.iloc[:n_x], values.iloc[n_x:])]
    if min(map(len, sides)) < _MIN_ROWS:
        return None
    if isinstance(values.dtype, pd.CategoricalDtype):
        if _is_free_text(values):
            return _TEXT
        if all(side.nunique() > 0.9 * len(side) for side in sides):
            return _UNIQUE
        return _APART if sides[0].isin(sides[1].unique()).mean() < 0.02 else None
    x, y = (side.to_numpy() for side in sides)
    if x.dtype.kind == "f" and _counts_rows(x) and _counts_rows(y):
        return _COUNTER
    # Two periods may share their boundary, but two constants that are equal do not differ.
    apart = any(((a < b.min()).mean() + (b > a.max()).mean()) > 1.6 for a, b in [(x, y), (y, x)])
    return _APART if apart else None


def _is_free_text(labels: pd.Series) -> bool:
    """Many distinct cells, most of them of several words."""
    distinct = labels.cat.categories
    if len(distinct) < max(2 * _MIN_ROWS, min(0.2 * labels.count(), 1000)):
        return False
    some = distinct[:: 1 + len(distinct) // 500]
    return 2 * sum(bool(_WORDS.search(cell[:200])) for cell in some) > len(some)


def _counts_rows(values: np.ndarray) -> bool:
    """Distinct whole numbers that are in order, or that fill most of their range."""
    if (values[:100] % 1).any() or (values % 1).any() or len(pd.unique(values)) < len(values):
        return False
    rising = values[1:] > values[:-1]
    return bool(
        rising.all() or not rising.any() or values.max() < values.min() + 1.25 * len(values)
    )


def _row_keys(frame: pd.DataFrame) -> tuple[np.ndarray, int]:
    """A hash of each row, and how many repeats would be no sign of copying.

    Rows coincide by chance at least as often as if the columns were independent. And where they
    do, many more agree in all columns but one, however the columns depend on each other.
    """
    generator = np.random.default_rng(0)
    keys, mixed = np.zeros((2, len(frame)), dtype=np.uint64)
    factors = 2 * generator.integers(2**62, size=frame.shape[1], dtype=np.uint64) + 1

    def hashed(column: int) -> np.ndarray:
        hashes = pd.util.hash_pandas_object(frame.iloc[:, column], index=False).to_numpy()
        return hashes * factors[column]

    for hashes in map(hashed, range(frame.shape[1])):
        keys, mixed = keys + hashes, mixed + generator.permutation(hashes)
    distinct, near = len(pd.unique(keys)), 0
    if distinct < len(keys) and 1 < frame.shape[1] <= _NEAR_COLUMNS:
        fewer = [len(pd.unique(keys - hashed(column))) for column in range(frame.shape[1])]
        near = distinct - max(fewer)
    return keys, max(10 * (len(keys) - len(pd.unique(mixed))), near)


def _placed_by_chance(keys: np.ndarray, n_x: int) -> bool:
    """Whether many rows repeat, but fall into the two samples as any rows would.

    They are then values that independent rows share, and the p-value is right.
    """
    codes = pd.factorize(keys)[0]
    counts, in_x = np.bincount(codes), np.bincount(codes[:n_x], minlength=codes.max() + 1)
    counts, in_x, share = counts[counts > 1], in_x[counts > 1], n_x / len(keys)
    if counts.sum() - len(counts) < _FEW_REPEATS * len(keys):
        return False
    all_x, all_y = share**counts, (1 - share) ** counts
    kinds = [(in_x == counts, all_x), (in_x == 0, all_y), (in_x % counts > 0, 1 - all_x - all_y)]
    return all(
        (seen - odds).sum() <= 3.5 * (odds @ (1 - odds) + 0.1) ** 0.5 for seen, odds in kinds
    )


def _repeats(table: Table, keys: np.ndarray, by_chance: int) -> Iterator[str]:
    if len(keys) - len(pd.unique(keys)) <= by_chance or _placed_by_chance(keys, table.n_x):
        return
    x, y = map(pd.Series, np.split(keys, [table.n_x]))
    if shared := int(y.isin(x).sum()):
        yield (
            f"{counted(shared, 'row')} of {table.names[1]} can be found in {table.names[0]} too. "
            "If the samples overlap, they look more alike than they are."
        )
    for name, side, groups in zip(table.names, (x, y), _groups(table), strict=True):
        if repeated := side.groupby(groups).first().duplicated().sum():
            yield (
                f"{name} has {counted(int(repeated), 'duplicate row')}, going by the columns that "
                "are compared. Separate observations with equal values belong in the sample. But "
                "copies of one count as independent evidence, and make the p-value too small."
            )


def _days(table: Table, frame: pd.DataFrame) -> Iterator[str]:
    """Name the first column of dates by whose days the rows of either sample cluster."""
    if table.groups is not None:
        return
    dates = table.frame.select_dtypes("datetime")
    days = {name: values.to_numpy().astype("M8[D]") for name, values in dates.items()} | table.days
    frame, sides = (
        frame.select_dtypes(exclude="datetime"),
        (slice(table.n_x), slice(table.n_x, None)),
    )
    # If a period splits the table, it is taken already, and groups are days without it.
    is_taken = table.split is not None and table.split.name in table.days
    for name, each in islice(days.items(), _NAMED):
        found = [column for rows in sides for column in clustered_columns(frame[rows], each[rows])]
        if found:
            flags = f"--group {quote(name)}{'' if is_taken else ' --period day'}"
            yield (
                f"{_columns(list(dict.fromkeys(found)))}: rows of one day in {quote(name)} "
                "resemble each other, which makes the p-value too small unless rows fell into the "
                f"samples at random. Ask whether those differ by more than days do with {flags} "
                f"(group={'' if is_taken else ' and period='} in Python)."
            )
            return


def _serial(table: Table, frame: pd.DataFrame) -> Iterator[str]:
    """The correlation of each group's first row with the next one's, on ranks."""
    found = pd.Series(False, index=frame.columns)
    for start, groups in zip((0, table.n_x), _groups(table), strict=True):
        rows = frame.iloc[start + np.flatnonzero(~pd.Index(groups).duplicated())[:_SERIAL_ROWS]]
        labels = rows.select_dtypes("category")
        ranks = (
            rows.assign(**{name: labels[name].cat.codes for name in labels}).rank().astype(float)
        )
        centred = np.nan_to_num(ranks.to_numpy() - ranks.mean().to_numpy())
        correlation = (centred[1:] * centred[:-1]).sum(0) / np.square(centred).sum(0).clip(1e-9)
        chance = -ndtri(1e-4 / max(1, frame.shape[1])) / len(rows) ** 0.5
        found |= correlation > max(_SERIAL_CORRELATION, chance)
    if found.any() and table.groups is not None:
        yield (
            f"{_columns(found.index[found].tolist())}: each group resembles the one before. That "
            "is harmless if they were merely sorted. Among days or weeks it makes the p-value too "
            "small; a longer --period (period= in Python) helps."
        )
    elif found.any():
        yield (
            f"{_columns(found.index[found].tolist())}: each row resembles the one before. That is "
            "harmless if the rows were merely sorted. In a time series or with repeated "
            "measurements it makes the p-value too small; name a column of days, patients or the "
            "like with --group (group= in Python)."
        )


def _lone_groups(table: Table) -> Iterator[str]:
    if table.groups is None:
        return
    x, y = map(np.unique, _groups(table))
    paired = len(np.intersect1d(x, y))
    if min(len(x), len(y)) == paired < max(len(x), len(y)):
        yield (
            f"Only the {counted(paired, 'group')} in both samples could be compared: "
            f"{table.names[len(y) > paired]} has {max(len(x), len(y)) - paired:,} more, and the "
            "other sample has none of its own to set against them."
        )


def _groups(table: Table) -> list[np.ndarray]:
    groups = np.arange(len(table.frame)) if table.groups is None else table.groups
    return np.split(groups, [table.n_x])


def _columns(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"Column{'s' * (len(names) > 1)} {', '.join(map(quote, names[:_NAMED]))}{more}"
