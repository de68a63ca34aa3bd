"""Columns that say which rows belong together: the groups, and the two sides of one file."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.tables.conventions import Conventions
from ntk2st.tables.kinds import type_columns
from ntk2st.tables.labels import read_labels
from ntk2st.tables.sample import Column, counted, listing, quote


def number_groups(parts: Sequence[Column], given: dict[str, str | None]) -> np.ndarray:
    """Number the pooled values of a column from 0, in sorted order."""
    codes = _labels(parts, "group").codes.astype(np.int64)
    # As values, 007 and 7 or two spellings of a date agree. Labels serve if these are no values,
    # or if values would merge groups of one sample, as with 1.1 and 1.10 or very long numbers.
    with suppress(InputError):
        (values,) = type_columns([parts], Conventions(given, []))
        if values.dtype.kind == "M" or (values.dtype.kind == "f" and abs(values).max() < 2**53):
            typed = np.unique(values, return_inverse=True)[1]
            sides = slice(len(parts[0].cells)), slice(len(parts[0].cells), None)
            if all(len(pd.unique(codes[side])) == len(pd.unique(typed[side])) for side in sides):
                return typed
    return codes


def split_rows(column: Column) -> tuple[np.ndarray, tuple[str, str]]:
    """Which rows have another value than the first row, and what to call both samples."""
    labels = _labels([column], "value that says which sample the row is in")
    shown = list(labels.unique())
    if len(shown) != 2:
        raise InputError(
            f"--by needs a column with exactly two values, but {quote(column.name)} in "
            f"{column.sample.name} has {counted(len(shown), 'value')}: {listing(shown)}"
        )
    return labels != shown[0], (f"{column.name} = {shown[0]}", f"{column.name} = {shown[1]}")


def _labels(parts: Sequence[Column], role: str) -> pd.Categorical:
    labels, start = read_labels(parts, []), 0
    for part in parts:
        if (blank := labels[start : start + len(part.cells)].isna()).any():
            raise part.error(
                int(blank.argmax()), f"the {role} is blank; fill it in or drop the row"
            )
        start += len(part.cells)
    return labels
