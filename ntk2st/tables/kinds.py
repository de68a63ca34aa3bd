"""Give each column one kind, number, date or category, from both samples together."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.errors import InputError
from ntk2st.tables.cells import TEXT, as_text, is_number
from ntk2st.tables.conventions import Conventions
from ntk2st.tables.dates import NO_DATE, from_serials
from ntk2st.tables.labels import read_labels
from ntk2st.tables.readings import Reading, read_column, without_missing
from ntk2st.tables.sample import Column, counted, quote

Kind: TypeAlias = Literal["number", "date", "category"]
Values: TypeAlias = np.ndarray | pd.Categorical

_FEW = 20  # So many distinct values can be compared as labels with little loss.


def type_columns(
    columns: Sequence[Sequence[Column]],
    conventions: Conventions,
    kinds: Sequence[Kind] | None = None,
) -> list[Values]:
    """The pooled values of columns, each given as its part in every sample.

    Args:
        columns: The cells.
        conventions: Settles ambiguous spellings, and takes the notes.
        kinds: What the columns must be, if that is known.
    """
    readings = [list(map(read_column, parts)) for parts in columns]
    kinds = kinds or [_choose_kind(column, conventions.notes) for column in readings]
    for column, kind in zip(readings, kinds, strict=True):
        for reading in column if kind != "category" else ():
            conventions.observe(reading)
    # Each column's readings are let go as soon as they are pooled.
    return [_pool(readings.pop(0), kind, conventions) for kind in kinds]


def _choose_kind(column: list[Reading], notes: list[str]) -> Kind:
    filled = [reading for reading in column if reading.kind != "blank"]
    kinds = {reading.kind for reading in filled}
    if not filled or any(r.column.name in r.column.sample.categorical for r in column):
        return "category"
    if any(len(reading.words) for reading in filled):
        if kinds & {"number", "date"}:
            _check_words(filled, notes)
        return "category"
    if "date" in kinds:
        return "date"
    if kinds == {"number"} and _are_padded_codes(filled):
        return "category"
    return "number" if _have_one_unit(filled, notes) else "category"


def _check_words(column: list[Reading], notes: list[str]) -> None:
    """Refuse to take a column of values and words as labels if the words look like slips."""
    valued = [reading for reading in column if reading.kind in ("number", "date")]
    worded = [reading for reading in column if len(reading.words)]
    kind, first = valued[0].kind, worded[0]
    values = np.concatenate(
        [next(iter(r.values.values()))[r.known] for r in valued if r.kind == kind]
    )
    words = pa.concat_arrays([as_text(r.column.cells.take(r.words)) for r in worded])
    n_values, n_words = _count_distinct(valued), pc.count_distinct(words).as_py()

    measured = kind == "date" or bool((values != np.floor(values)).any())
    one_sided = first.kind == "words" and not len(valued[0].words)
    if (
        one_sided
        or (n_values > _FEW and n_words <= max(3, n_values // 10))
        or (measured and len(words) <= 2 and len(values) > len(words))
    ):
        rest = (
            f"this column of {valued[0].column.sample.name}" if one_sided else "most of its column"
        )
        raise _not_a(kind, first, int(first.words[0]), f", unlike {rest}")
    if len(values) > len(words):
        part, row = first.column, int(first.words[0])
        notes.append(
            f"Column {quote(part.name)} is compared as labels, since beside its {kind}s it has "
            f"{counted(len(words), 'cell')} of text, such as {part.cell(row)} "
            f"({part.sample.where(row)})."
        )


def _count_distinct(column: list[Reading]) -> int:
    cells = [as_text(reading.column.cells.filter(reading.known)) for reading in column]
    return pc.count_distinct(pa.concat_arrays(cells)).as_py()


def _not_a(kind: str, reading: Reading, row: int, reason: str = "") -> InputError:
    column = reading.column
    return column.error(
        row, f"{column.cell(row)} is not a {kind}{reason}; correct or blank it, {column.or_ignore}"
    )


def _are_padded_codes(column: list[Reading]) -> bool:
    """Whether all cells are digits of one length and some start with 0, as postcodes do."""
    cells = [reading.column.cells for reading in column]
    if all(map(is_number, cells)) or any("" not in reading.values for reading in column):
        return False
    for size in (100, None):  # The first rows rule out nearly every column.
        text = pa.concat_arrays([without_missing(each.slice(0, size)) for each in cells])
        lengths = pc.unique(pc.binary_length(text)).drop_null().to_pylist()
        if len(lengths) > 1 or lengths == [1] or pc.ascii_is_decimal(text).false_count:
            return False
    return pc.starts_with(text, "0").true_count > 0


def _have_one_unit(column: list[Reading], notes: list[str]) -> bool:
    """Whether numbers can be compared without their units. If not, they must be few."""
    units = {unit: (each.column, row) for each in column for unit, row in each.units.items()}
    if units.keys() == {"", "%"}:
        notes.append(
            f"Only some cells of column {quote(column[0].column.name)} have a percent sign; "
            "5% was read as 0.05."
        )
    units.pop("", None)
    if len(units) > 1 and _count_distinct(column) > _FEW:
        (one, one_row), (other, row) = list(units.values())[:2]
        raise other.error(
            row,
            f"{other.cell(row)} has another unit than {one.cell(one_row)}; use only one, "
            f"{other.or_ignore}",
        )
    return len(units) <= 1


def _pool(column: list[Reading], kind: Kind, conventions: Conventions) -> Values:
    parts = [reading.column for reading in column]
    if kind == "category":
        labels = read_labels(parts, conventions.notes)
        return labels if len(labels.categories) else np.full(len(labels), np.nan)
    values = np.concatenate([_values(reading, column, kind, conventions) for reading in column])
    if len({part.cells.type == pa.float32() for part in parts}) > 1:
        return _at_single_precision(values)
    return values


def _values(
    reading: Reading, column: list[Reading], kind: Kind, conventions: Conventions
) -> np.ndarray:
    part = reading.column
    if reading.kind == "blank":
        return np.full(len(part.cells), NO_DATE if kind == "date" else np.nan)
    if len(reading.words):
        raise _not_a(kind, reading, int(reading.words[0]))
    values = conventions.values(reading, column)
    if (reading.kind == "date") != (kind == "date"):
        row = int(reading.known.argmax())
        dates = from_serials(values) if kind == "date" else None
        if dates is None:
            raise _not_a(kind, reading, row, ", as this column is in the other sample")
        conventions.notes.append(
            f"Column {quote(part.name)} of {part.sample.name} was read as dates, like the other "
            f"sample's: {part.text(row)} is {str(dates[row])[:10]}."
        )
        return dates
    if kind == "number" and (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        raise _not_a("finite number", reading, row)
    return values


def _at_single_precision(values: np.ndarray) -> np.ndarray:
    """Round both samples as one was stored, or its 0.1 would differ from the other's."""
    with np.errstate(over="ignore"):
        single = pa.array(values.astype(np.float32))
    rounded = single.cast(TEXT).cast(pa.float64()).to_numpy()
    return np.where(np.isinf(rounded), values, rounded)
