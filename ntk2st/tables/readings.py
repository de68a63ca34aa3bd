"""What one sample's part of a column could be, before the other sample is consulted."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.cells import DATE, TEXT, as_text, is_number, mask
from ntk2st.tables.dates import ORDERS, read_dates, read_iso_dates
from ntk2st.tables.labels import NO_VALUE
from ntk2st.tables.numerals import MARKS, read_bare_numbers, read_number
from ntk2st.tables.sample import Column

_NO_VALUE = pa.array(sorted(NO_VALUE), TEXT)
_TRUTHS = (
    dict.fromkeys(("true", "yes", "wahr", "ja", "vrai", "oui", "1"), 1.0)
    | dict.fromkeys(("false", "no", "falsch", "nein", "faux", "non", "0"), 0.0),
    {"y": 1.0, "n": 0.0},
    {"t": 1.0, "f": 0.0},
)


@dataclass(frozen=True, eq=False)
class Reading:
    """A column's cells as the kind of value that most of them spell.

    Attributes:
        column: The cells.
        kind: ``blank`` if no cell holds anything, ``words`` if none holds a value.
        values: The values under each decimal mark or order of day and month, NaN or NaT where a
            cell has none under it. The one key is ``""`` if no cell depends on that.
        words: The rows that are neither missing nor a value.
        units: The first row with each unit, where ``""`` is that of a bare number.
    """

    column: Column
    kind: Literal["blank", "number", "boolean", "date", "words"]
    values: dict[str, np.ndarray] = field(default_factory=dict)
    words: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    units: dict[str, int] = field(default_factory=lambda: {"": 0})

    @property
    def known(self) -> np.ndarray:
        """Which rows have a value under some convention."""
        return np.any([~np.isnan(values) for values in self.values.values()], axis=0)

    @property
    def conventions(self) -> list[str]:
        """The conventions that give all of those rows a value."""
        if len(self.values) == 1:
            return list(self.values)
        known = self.known
        return [key for key, values in self.values.items() if not np.isnan(values[known]).any()]


def without_missing(cells: pa.Array) -> pa.Array:
    """A column as stripped text, with null for each word that stands for no value."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    missing = pc.is_in(pc.ascii_lower(text), _NO_VALUE)
    return pc.if_else(missing, None, text) if missing.true_count else text


def read_column(column: Column) -> Reading:
    """Find what a column's cells spell."""
    cells = column.cells
    if cells.null_count == len(cells):
        return Reading(column, "blank")
    if is_number(cells):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Reading(column, "number", {"": values})
    if cells.type == DATE:
        return Reading(column, "date", {"": cells.to_numpy(zero_copy_only=False)})
    text = without_missing(cells)
    if text.null_count == len(text):
        return Reading(column, "blank")
    if numbers := read_bare_numbers(text):
        return Reading(column, "number", numbers)
    if (moments := read_iso_dates(text)) is not None:
        return Reading(column, "date", {"": moments})
    return _read_distinct(column, text)


def _read_distinct(column: Column, text: pa.Array) -> Reading:
    """Read each distinct spelling once."""
    coded = text.fill_null("").dictionary_encode()
    spellings, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    filled = mask(text.is_valid())
    keys = [spelling.lower().removesuffix(".0") for spelling in spellings]
    for truths in _TRUTHS:
        if all(key in truths for key in keys if key):
            values = np.array([truths.get(key, np.nan) for key in keys])
            return Reading(column, "boolean", {"": values[codes]})

    *by_mark, units = zip(*map(read_number, spellings), strict=True)
    numbers, dates = np.array(by_mark), read_dates(spellings)
    is_numbered, is_dated = ~np.isnan(numbers).all(axis=0), ~np.isnan(dates).all(axis=0)
    if is_dated.sum() > is_numbered.sum():
        words = np.flatnonzero(filled & ~is_dated[codes])
        return Reading(column, "date", _keyed(ORDERS, dates[:, codes]), words)
    words = np.flatnonzero(filled & ~is_numbered[codes])
    if not is_numbered.any():
        return Reading(column, "words", words=words)
    first = {units[code]: code for code in np.flatnonzero(is_numbered)[::-1]}
    rows = {unit: int((codes == code).argmax()) for unit, code in sorted(first.items())}
    return Reading(column, "number", _keyed(MARKS, numbers[:, codes]), words, rows)


def _keyed(conventions: tuple[str, str], values: np.ndarray) -> dict[str, np.ndarray]:
    if np.array_equal(values[0], values[1], equal_nan=True):
        return {"": values[0]}
    return dict(zip(conventions, values, strict=True))
