"""Columns that say which rows belong together: the groups, and the two sides of one file."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.tables.conventions import Conventions
from ntk2st.tables.dates import MONTHS
from ntk2st.tables.kinds import type_columns
from ntk2st.tables.labels import fold_label, read_labels
from ntk2st.tables.readings import check_usable
from ntk2st.tables.sample import Column, counted, listing, quote

# Words whose order is not the alphabet's.
_EARLIER = {"before": "after", "pre": "post", "old": "new", "train": "test", "reference": "current"}


def number_keys(parts: Sequence[Column], given: dict[str, str | None], role: str) -> np.ndarray:
    """Number the pooled values of a column from 0, in sorted order.

    Args:
        parts: The column in each sample.
        given: The user's decimal mark and order of dates.
        role: What each row needs the column for, to explain why a blank is refused.
    """
    for part in parts:
        check_usable(part)
    codes = read_labels(parts, []).codes.astype(np.int64)
    ends = np.cumsum([len(part.cells) for part in parts])[:-1]
    for part, own in zip(parts, np.split(codes, ends), strict=True):
        if (own < 0).any():
            raise part.error(
                int(own.argmin()), f"the {role} is blank; fill it in or remove the row"
            )

    # As values, 007 and 7 or two spellings of a date agree. Labels serve if these are no values.
    with suppress(InputError):
        (values,) = type_columns([parts], Conventions(given, []))
        if isinstance(values, np.ndarray) and not np.isnan(values).any():
            typed = np.unique(values, return_inverse=True)[1]
            sides = zip(np.split(codes, ends), np.split(typed, ends), strict=True)
            exact = values.dtype.kind == "M" or np.abs(values).max() < 2**53
            if exact and all(len(pd.unique(a)) == len(pd.unique(b)) for a, b in sides):
                return typed
    return codes


def split_rows(column: Column, given: dict[str, str | None]) -> tuple[np.ndarray, tuple[str, str]]:
    """Which rows belong to the second of a column's two values, and what to call both."""
    codes = number_keys([column], given, "value that says which sample the row is in")
    labels = read_labels([column], [])
    shown = [labels[row] for row in np.unique(codes, return_index=True)[1][:1000]]
    if len(shown) != 2:
        raise InputError(
            f"--by needs a column with exactly two values, but {quote(column.name)} in "
            f"{column.sample.name} has {counted(codes.max() + 1, 'value')}: {listing(shown[:8], 8)}"
            + ", ..."
            * (len(shown) > 8)
        )
    first, second = map(fold_label, shown)
    swap = _EARLIER.get(second) == first or MONTHS.get(second, 13) < MONTHS.get(first, 0)
    x, y = (f"{column.name} = {label}" for label in shown)
    return (codes == 0, (y, x)) if swap else (codes == 1, (x, y))
