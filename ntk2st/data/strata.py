"""The columns to compare within, as strata."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ntk2st.data.design import FEWEST_IN_STRATUM, MOST_STRATIFIED
from ntk2st.errors import InputError
from ntk2st.io.tables import Table, fold_label
from ntk2st.io.tables.sample import counted, listing, quote

_MOST_VALUES = 32  # A number with no more than these is never binned.
_ROWS_A_BIN, _BINS = 100, (4, 1000)


def stratified(table: Table, given: Sequence[object]) -> Table:
    """The table with these columns as its strata. One of many numbers or dates is binned."""
    if not given:
        return table
    names = list(dict.fromkeys(_column(table, str(name)) for name in given))
    if len(names) == table.frame.shape[1]:
        raise InputError(f"beside {listing(names)}, which is given, there is no column to compare")
    frame, notes = table.frame.copy(deep=False), []
    numbers = [name for name in names if frame[name].dtype != "category"]
    numbers = [name for name in numbers if frame[name].nunique() > _MOST_VALUES]
    for name in numbers:
        count = int(np.clip((len(frame) / _ROWS_A_BIN) ** (1 / len(numbers)), *_BINS))
        if frame[name].nunique() > count:
            frame[name] = _binned(frame[name], count)
            notes.append(
                f"Column {quote(name)} was cut into {frame[name].nunique()} bins of about equally "
                "many rows. Within a bin its values may still differ between the samples, and so "
                "may any column that follows it closely."
            )
    table = replace(table, frame=frame, given=tuple(names))
    strata = pd.Series(strata_of(table))
    x, y = strata[: table.n_x], strata[table.n_x :]
    if idle := int((~x.isin(y)).sum() + (~y.isin(x)).sum()):
        if idle == len(frame):
            raise InputError(
                f"no value of {listing(names)} occurs in both samples, so there is no stratum to "
                "compare them in"
            )
        notes.append(
            f"{counted(idle, 'row')} of {len(frame):,} could not be compared: the other sample has "
            f"no row with the same {listing(names)}."
        )
    pairs = pd.concat([x.value_counts(), y.value_counts()], axis=1).fillna(0).min(axis=1)
    if 2 * pairs.clip(upper=2 * FEWEST_IN_STRATUM - 1).sum() > MOST_STRATIFIED:
        notes.append(
            f"There are {np.count_nonzero(pairs):,} strata, and the permutations may use only a "
            f"random part of them: {MOST_STRATIFIED:,} rows or bundles."
        )
    return replace(table, notes=(*table.notes, *notes))


def strata_of(table: Table) -> np.ndarray:
    """Each row's stratum, numbered from 0. A missing value counts as a value."""
    return table.frame.groupby(sorted(table.given), observed=True, dropna=False).ngroup().to_numpy()


def _binned(values: pd.Series, count: int) -> pd.Series:
    """As labels that give each bin's smallest and largest value."""
    bins = np.ceil(values.rank(pct=True) * count)
    ends = values.groupby(bins).agg(["min", "max"]).astype(str)
    return bins.map(ends["min"] + " to " + ends["max"]).astype(object).astype("category")


def _column(table: Table, name: str) -> str:
    if table.features is not None:
        raise InputError("--given (given= in Python) needs columns, which images and texts lack")
    if fold_label(name) in map(fold_label, table.vectors):
        raise InputError(f"--given (given= in Python) needs labels or numbers, not {quote(name)}")
    found = [each for each in table.frame if fold_label(each) == fold_label(name)]
    if name not in found and len(found) != 1:
        raise InputError(
            f"--given (given= in Python) names {quote(name)}, which is not one of the columns "
            f"that are compared: {listing(list(table.frame))}"
        )
    return name if name in found else found[0]
