"""Leave out what surrounds the data in a file: empty rows, totals, units and index columns."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.errors import InputError
from ntk2st.tables.cells import MIXED, TEXT, as_text, blank, is_usable, mask
from ntk2st.tables.labels import NO_LABEL
from ntk2st.tables.layout import COMMENT, kind
from ntk2st.tables.matching import positions
from ntk2st.tables.sample import Sample, counted, quote

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)
# pandas calls an index "Unnamed: 0" once it has been read and saved again.
_UNNAMED = re.compile(r"(Unnamed: [\d.]+)?")
_NOT_THERE = pa.array(sorted(NO_LABEL | {"na"}), TEXT)

_Test = Callable[[int, pa.Array], np.ndarray]


def _rows_where(sample: Sample, test: _Test) -> np.ndarray:
    """The rows in which every cell passes. Each column is asked only about the rows still left."""
    rows = np.arange(len(sample))
    for index, cells in enumerate(sample.columns):
        if len(rows):
            rows = rows[test(index, cells if len(rows) == len(cells) else cells.take(rows))]
    return rows


def _drop(sample: Sample, rows: Sequence[int] | np.ndarray, what: str | None) -> None:
    if len(rows) and what:
        sample.notes.append(
            f"{sample.name}: left out {what} ({'first on ' * (len(rows) > 1)}"
            f"{sample.unit} {sample.lines[rows[0]]})."
        )
    kept = np.ones(len(sample), bool)
    kept[np.asarray(rows, int)] = False
    sample.keep_rows(kept)


def trim_rows(sample: Sample) -> None:
    """Drop the rows of a text file or sheet that are no observations, saying which."""
    empty = _rows_where(sample, lambda _, cells: blank(cells))
    is_empty = np.zeros(len(sample), bool)
    is_empty[empty] = True
    filled = np.flatnonzero(~is_empty)
    if not len(filled):
        raise InputError(f"{sample.name} has no rows of data")

    width = sum(map(bool, sample.names or [])) or sum(
        not blank(c).all() for c in sample.columns[:9]
    )
    end = _end_of_data(sample, filled) if width > 1 else filled[-1] + 1
    if width == 1 and len(sample.columns) == 1:
        # A lone "" is how pandas writes a missing value, even in the last row.
        end = max(end, np.flatnonzero(mask(sample.columns[0].is_valid()))[-1] + 1)
    _drop(sample, np.arange(end, len(sample)), None)
    if width > 1:  # In a single column, an empty row is how a missing value looks.
        inner = empty[empty < end]
        sample.emptied = len(inner) > 0
        _drop(sample, inner, counted(len(inner), "empty row"))

    comments = _rows_where(sample, lambda i, cells: blank(cells) if i else _is_comment(cells))
    _drop(sample, comments, counted(len(comments), "comment"))
    if width > 1 and (names := sample.names):
        again = _rows_where(sample, lambda i, cells: _equals(cells, "".join(names[i : i + 1])))
        _drop(sample, again, counted(len(again), "repeat") + " of the header")
        if _opens_with_units(sample):
            _drop(sample, [0], "a row of units")


def _end_of_data(sample: Sample, filled: np.ndarray) -> int:
    """The row after the last observation, above any totals and footnotes."""
    count = len(filled)
    for back in range(1, min(count - 1, 10)):
        cells = list(filter(None, sample.row(filled[-back])))
        if len(cells) > 1 or " " not in cells[0] or kind(cells[0]) != "word":
            break
        if sample.lines[filled[-back]] > sample.lines[filled[-back - 1]] + 1:
            sample.notes.append(
                f"{sample.name}: left out the text below the table, from {quote(cells[0])} on "
                f"{sample.unit} {sample.lines[filled[-back]]}."
            )
            count -= back
            break
    last = filled[count - 1]
    row = sample.row(last)
    words = [index for index, cell in enumerate(row) if kind(cell) == "word"]
    totals = len(words) == 1 and _TOTAL.fullmatch(row[words[0]]) and "number" in map(kind, row)
    if totals and count > 1 and _equals(sample.columns[words[0]], row[words[0]]).sum() == 1:
        sample.notes.append(
            f"{sample.name}: left out the row of totals ({sample.unit} {sample.lines[last]})."
        )
        count -= 1
    return filled[count - 1] + 1


def _is_comment(cells: pa.Array) -> np.ndarray:
    if cells.type not in (TEXT, MIXED):
        return np.zeros(len(cells), bool)
    text = as_text(cells)
    found = mask(pc.or_(pc.starts_with(text, "#"), pc.starts_with(text, "`"))).copy()
    found[found] = [bool(COMMENT.match(cell)) for cell in text.filter(found).to_pylist()]
    return found


def _equals(cells: pa.Array, text: str) -> np.ndarray:
    if not text or cells.type not in (TEXT, MIXED):
        return blank(cells) & (not text)
    return mask(pc.equal(pc.utf8_trim_whitespace(as_text(cells)), text))


def _opens_with_units(sample: Sample) -> bool:
    """Whether the first row has short words above columns of values, and nothing else."""
    first = sample.row(0) if len(sample) > 2 else []
    words = [index for index, cell in enumerate(first) if kind(cell)]
    if not words or any(kind(first[i]) != "word" or len(first[i]) > 12 for i in words):
        return False
    below = [as_text(sample.columns[i].slice(1, 20)).drop_null().to_pylist() for i in words]
    kinds = [{kind(cell.strip()) for cell in cells} - {""} for cells in below]
    return all(each and "word" not in each for each in kinds)


def trim_columns(samples: Sequence[Sample]) -> None:
    """Recognise what pandas writes around a table, and drop unnamed columns that are empty."""
    numbered = [_opens_with_column_numbers(sample) for sample in samples]
    agreed = len(samples) == 2 and all(
        flag or sample.names == positions(len(sample.columns))
        for sample, flag in zip(samples, numbered, strict=True)
    )
    for sample, flag in zip(samples, numbered, strict=True):
        if flag:
            _lift_column_numbers(sample, in_both=agreed)
        if sample.names or sample.separator or sample.emptied:
            _drop_unnamed(sample)


def _opens_with_column_numbers(sample: Sample) -> bool:
    """Whether the first row reads ``0,1,2,...``, perhaps after a blank above an index."""
    if sample.names is not None or sample.separator is None or len(sample) < 2:
        return False
    first = sample.row(0)
    numbers = first if first[0] else first[1:]
    return bool(numbers) and numbers == positions(len(numbers))


def _lift_column_numbers(sample: Sample, *, in_both: bool) -> None:
    """Make a header of the ``0,1,2,...`` that pandas writes, unless it may be data."""
    first, below = sample.row(0), [cells.slice(1) for cells in sample.columns]
    if first[0]:
        whole = any(pc.ascii_is_decimal(as_text(cells[:1000])).true_count for cells in below)
        # Any one of these signs can be chance.
        signs = in_both + (len(first) >= 3) + (not whole)
        if signs == 1:
            raise InputError(
                f"{sample.where(0)}: {quote(','.join(first))} could be a header or data; "
                "replace it with column names, or add names above it"
            )
        is_header = signs > 1
    else:
        is_header = _are_row_numbers(below[0])
    if is_header:
        sample.names, sample.columns, sample.lines = first, below, sample.lines[1:]


def _are_row_numbers(cells: pa.Array) -> bool:
    """Whether a column could be an index, which filtering or joining leaves out of order."""
    return is_usable(cells) and pc.ascii_is_decimal(as_text(cells)).true_count == len(cells)


def _drop_unnamed(sample: Sample) -> None:
    names = sample.names or []
    kept: list[int] = []
    for index, cells in enumerate(sample.columns):
        name = "".join(names[index : index + 1])
        if _UNNAMED.fullmatch(name) and blank(cells[:50]).all() and blank(cells).all():
            continue
        if names and _UNNAMED.fullmatch(name) and not kept and _are_row_numbers(cells):
            sample.notes.append(f"{sample.name}: left out an unnamed column of row numbers.")
            continue
        kept.append(index)
    if not kept:
        raise InputError(f"{sample.name} has no columns of data")
    if names:
        # The name that pandas would give, so that the column can be ignored.
        padded = names + [""] * (len(sample.columns) - len(names))
        sample.names = [name or f"Unnamed: {index}" for index, name in enumerate(padded)]
    sample.keep_columns(kept)


def drop_missing_rows(sample: Sample) -> None:
    """Drop the rows with no value at all, as the other file's empty rows were dropped."""

    def is_missing(_: int, cells: pa.Array) -> np.ndarray:
        if cells.type not in (TEXT, MIXED):
            return blank(cells)
        return blank(cells) | mask(pc.is_in(pc.ascii_lower(as_text(cells)), _NOT_THERE))

    if sample.columns:
        rows = _rows_where(sample, is_missing)
        _drop(sample, rows, counted(len(rows), "row") + " with no values")
