"""Leave out what surrounds the data in a file, and say so: totals, units, empty rows, an index."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.cells import TEXT, as_text, blank, is_usable, mask
from ntk2st.tables.labels import NO_LABEL
from ntk2st.tables.layout import is_value, is_word
from ntk2st.tables.sample import Sample, counted

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
# pandas calls an index "Unnamed: 0" once it has been read and saved again.
_UNNAMED = re.compile(r"(Unnamed: [\d.]+|__index_level_\d+__)?")
_NOT_THERE = pa.array(sorted(NO_LABEL | {"na", "-"}), TEXT)


def trim_rows(sample: Sample, short: np.ndarray | None = None) -> None:
    """Drop the rows of a text file or sheet that are no observations.

    Args:
        sample: The rows below the header.
        short: The rows with too few cells. Only these can be comments.
    """
    if len(sample.columns) == 1:
        return  # An empty row is then how a missing value looks, and any text could be a label.
    if short is not None and short.any():
        comments = short & mask(pc.match_substring_regex(sample.columns[0], r"^(#\D|```)"))
        _drop(sample, np.flatnonzero(comments), "comment")
    _drop(sample, _rows_where(sample, lambda _, cells: blank(cells)), "empty row")
    if names := sample.names:
        _drop(sample, _rows_where(sample, lambda i, c: _equals(c, names[i])), "repeated header")
    _drop(sample, _footnotes(sample), "footnote")
    if len(sample) > 2 and _ends_with_totals(sample):
        _drop(sample, [len(sample) - 1], "totals row")
    if len(sample) > 2 and names and _opens_with_units(sample):
        _drop(sample, [0], "units row")


def trim_blanks(sample: Sample) -> None:
    """Drop unnamed columns that are empty or an index, then the rows with no value at all."""
    names, kept = sample.names, list[int]()
    for index, cells in enumerate(sample.columns):
        unnamed = _UNNAMED.fullmatch(names[index]) if names else sample.separator is not None
        if unnamed and names and (names[index].startswith("_") or (not kept and _counts(cells))):
            sample.notes.append(f"{sample.name}: left out an unnamed column of row numbers.")
        elif not (unnamed and blank(cells[:50]).all() and blank(cells).all()):
            kept.append(index)
    # The name that pandas would give, so that the column can be ignored.
    sample.names = names and [name or f"Unnamed: {index}" for index, name in enumerate(names)]
    sample.keep_columns(kept)
    if len(kept) > 1:
        _drop(sample, _rows_where(sample, lambda _, cells: _is_missing(cells)), "empty row")
    elif kept and sample.separator is not None and (count := int(blank(sample.columns[0]).sum())):
        sample.notes.append(
            f"{sample.name} has one column, so {counted(count, 'empty row')} counted as missing."
        )


def _drop(sample: Sample, rows: Sequence[int] | np.ndarray, noun: str) -> None:
    if len(rows):
        sample.notes.append(
            f"{sample.name}: left out {counted(len(rows), noun)} "
            f"({'first on ' * (len(rows) > 1)}{sample.unit} {sample.lines[rows[0]]})."
        )
        sample.drop_rows(rows)


def _rows_where(sample: Sample, test: Callable[[int, pa.Array], np.ndarray]) -> np.ndarray:
    """The rows in which every cell passes. Each column is asked only about the rows still left."""
    rows = np.arange(len(sample))
    for index, cells in enumerate(sample.columns):
        if len(rows):
            rows = rows[test(index, cells.take(rows))]
    return rows


def _equals(cells: pa.Array, text: str) -> np.ndarray:
    if not text or cells.type != TEXT:
        return blank(cells) & (not text)
    return mask(pc.equal(pc.utf8_trim_whitespace(cells), text))


def _is_missing(cells: pa.Array) -> np.ndarray:
    if cells.type != TEXT:
        return blank(cells)
    return blank(cells) | mask(pc.is_in(pc.ascii_lower(cells), _NOT_THERE))


def _counts(cells: pa.Array) -> bool:
    """Whether a column could be an index, which filtering or joining leaves out of order."""
    return is_usable(cells) and pc.ascii_is_decimal(as_text(cells)).true_count == len(cells)


def _footnotes(sample: Sample) -> range:
    """The last rows, if each is a lone phrase and an empty row stands above them."""
    for row in range(len(sample) - 1, max(len(sample) - 10, 0), -1):
        cells = list(filter(None, sample.row(row)))
        if len(cells) != 1 or " " not in cells[0] or is_value(cells[0]):
            break
        if sample.lines[row] > sample.lines[row - 1] + 1:
            return range(row, len(sample))
    return range(0)


def _ends_with_totals(sample: Sample) -> bool:
    """Whether the last row has values, and only one word: a "Total" that no other row has."""
    row = sample.row(len(sample) - 1)
    words = [index for index, cell in enumerate(row) if is_word(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(row[words[0]]) or not any(map(is_value, row)):
        return False
    return _equals(sample.columns[words[0]], row[words[0]]).sum() == 1


def _opens_with_units(sample: Sample) -> bool:
    """Whether the first row has short words above columns of values, and nothing else."""
    first = sample.row(0)
    words = [index for index, cell in enumerate(first) if is_word(cell)]
    if not words or any(map(is_value, first)):
        return False
    below = list(zip(*map(sample.row, range(1, min(len(sample), 20))), strict=True))
    return all(
        len(first[i]) <= 12 and any(map(is_value, below[i])) and not any(map(is_word, below[i]))
        for i in words
    )
