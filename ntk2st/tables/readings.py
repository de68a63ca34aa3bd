"""What one sample's part of a column could be, before the other sample is consulted."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.cells import DATE, TEXT, as_text, is_number, is_usable, mask, stored_numbers
from ntk2st.tables.dates import NO_DATE, read_dates
from ntk2st.tables.labels import NO_VALUE, fold_label
from ntk2st.tables.numerals import read_numbers, read_plain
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
        return _known(self.values, len(self.column.cells))

    @property
    def conventions(self) -> list[str]:
        """The conventions that give all of those rows a value."""
        if len(self.values) == 1:
            return list(self.values)
        known = self.known
        return [key for key, values in self.values.items() if not np.isnan(values[known]).any()]


def _known(values: dict[str, np.ndarray], length: int) -> np.ndarray:
    known = np.zeros(length, bool)
    for each in values.values():
        known |= ~np.isnan(each)
    return known


def check_usable(column: Column) -> None:
    """Refuse a column of lists or the like."""
    if not is_usable(column.cells):
        raise column.error(
            int(mask(column.cells.is_valid()).argmax()),
            "the cell holds a list or other compound value, not a number, date or label; "
            f"give each part its own column, {column.or_ignore}",
        )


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
    check_usable(column)
    if is_number(cells):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Reading(column, "number", {"": values})
    if cells.type == DATE:
        return Reading(column, "date", {"": cells.to_numpy(zero_copy_only=False)})
    text = without_missing(cells)
    if text.null_count == len(text):
        return Reading(column, "blank")
    if cells.type == TEXT and (plain := read_plain(text)):
        return Reading(column, "number", plain)
    return _read_distinct(column, text)


def _read_distinct(column: Column, text: pa.Array) -> Reading:
    """Read each distinct spelling once."""
    coded = text.dictionary_encode()
    distinct = coded.dictionary
    codes = coded.indices.fill_null(len(distinct)).to_numpy()
    filled = codes < len(distinct)

    numbers, units = read_numbers(distinct)
    fits = _known(numbers, len(distinct))
    if not fits.all() and (truths := _read_truths(distinct)):
        return Reading(column, "boolean", {"": np.array([*truths, np.nan])[codes]})
    dates = {} if fits.all() else read_dates(distinct)
    dated = _known(dates, len(distinct))
    if not (fits.any() or dated.any()):
        return Reading(column, "words", words=np.flatnonzero(filled))

    if dated.sum() > fits.sum():
        values = {order: np.append(each, NO_DATE)[codes] for order, each in dates.items()}
        words = np.flatnonzero(np.append(~dated, False)[codes])
        return Reading(column, "date", _merged(values), words)
    values = {mark: np.append(each, np.nan)[codes] for mark, each in numbers.items()}
    values[","] = np.where(stored_numbers(column.cells), values["."], values[","])
    words = np.flatnonzero(np.append(~fits, False)[codes])
    first = {unit: (fits & (units == unit)).argmax() for unit in sorted(set(units[fits]))}
    rows = {unit: int((codes == code).argmax()) for unit, code in first.items()}
    return Reading(column, "number", _merged(values), words, rows)


def _merged(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    first, second = values.values()
    return {"": first} if np.array_equal(first, second, equal_nan=True) else values


def _read_truths(distinct: pa.Array) -> list[float] | None:
    if len(distinct) > 30:
        return None
    keys = list(map(fold_label, distinct.to_pylist()))
    fitting = (truths for truths in _TRUTHS if truths.keys() >= set(keys))
    return next(([truths[key] for key in keys] for truths in fitting), None)
