"""CSV and its relatives."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.errors import InputError
from ntk2st.tables.cells import TEXT, blank
from ntk2st.tables.dialect import sniff
from ntk2st.tables.layout import Row, find_layout
from ntk2st.tables.limits import check_size
from ntk2st.tables.sample import Sample, counted
from ntk2st.tables.text import read_text
from ntk2st.tables.trimming import trim_rows

_BLOCK = 100_000  # Cells split at a time, few enough to stay in the cache.


def read_delimited(path: Path) -> Sample:
    """Read the table in a text file."""
    name, data = str(path), read_text(path)
    csv.field_size_limit(2**31 - 1)
    separator = sniff(list(map(bytes.decode, io.BytesIO(data).readlines(1 << 18))))
    rows = (Row(line, list(map(str.strip, cells))) for line, cells in _rows(name, data, separator))
    layout = find_layout(name, rows)
    if b'"' not in data:  # Each line is then a row, so the size is known at once.
        check_size(name, data.count(b"\n") + 2 - layout.start, layout.width)

    pieces: list[list[pa.Array]] = [[] for _ in range(layout.width)]
    places, lengths = [], []
    size = max(_BLOCK // layout.width, 200)
    for lines, block in _blocks(name, data, separator, layout.start, size):
        places.append(lines)
        lengths.append(_lengths(block, layout.width))
        check_size(name, sum(map(len, places)), layout.width)
        starts, ends = block.offsets.to_numpy()[:-1], block.offsets.to_numpy()[1:]
        for index, column in enumerate(pieces):
            column.append(block.values.take(pa.array(starts + index, mask=starts + index >= ends)))
    del data, rows

    columns = [pa.concat_arrays(pieces.pop(0)) for _ in range(layout.width)]
    lines, counts = np.concatenate(places), np.concatenate(lengths)
    sample = Sample(name, layout.names, columns, lines, separator=separator, notes=layout.notes)
    trim_rows(sample, short=counts < layout.needed)
    counts = counts[np.searchsorted(lines, sample.lines)]
    if (ragged := (counts > layout.width) | ((counts > 0) & (counts < layout.needed))).any():
        row = int(ragged.argmax())
        remedy = "quote cells with separators" if counts[row] > layout.width else "complete it"
        raise InputError(
            f"{sample.where(row)}: the table has {counted(layout.needed, 'column')}, but this row "
            f"has {counts[row]}; {remedy}"
        )
    return sample


def _rows(name: str, data: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, with the line on which it starts."""
    stream = io.BytesIO(data)
    lines = map(bytes.decode, stream)
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
    )
    line, start = 1, 0
    for cells in reader:
        if reader.line_num > line:
            # A stray quote would swallow the rows below it.
            try:
                written = io.StringIO(data[start : stream.tell()].decode())
                next(csv.reader(written, reader.dialect, strict=True))
            except csv.Error:
                raise InputError(f"{name}, line {line}: a quote is left open; close it") from None
        if separator == " " and cells[:1] == ["#"]:
            cells[:2] = [" ".join(cells[:2])]
        yield line, cells
        line, start = reader.line_num + 1, stream.tell()


def _blocks(
    name: str, data: bytes, separator: str, start: int, size: int
) -> Iterator[tuple[np.ndarray, pa.ListArray]]:
    """The lines and the cells of ``size`` rows at a time, from line ``start`` on."""
    stream = io.BytesIO(data)
    offset = sum(map(len, islice(stream, start - 1)))
    if separator == " " or data.find(b'"', offset) >= 0:
        rows = (row for row in _rows(name, data, separator) if row[0] >= start)
        while block := list(islice(rows, size)):
            lines, cells = zip(*block, strict=True)
            yield np.array(lines), pa.array(cells, pa.list_(TEXT))
        return
    # With no quotes each line is a row, and Arrow splits those several times faster.
    while texts := list(islice(stream, size)):
        stripped = pc.ascii_rtrim(pa.array(texts, TEXT), "\n")
        yield start + np.arange(len(texts)), pc.split_pattern(stripped, separator)
        start += len(texts)


def _lengths(block: pa.ListArray, width: int) -> np.ndarray:
    """The cells in each row, not counting blanks beyond the table's width."""
    lengths = pc.list_value_length(block).to_numpy()
    beyond = pc.binary_join(pc.list_slice(block, width), pa.scalar("", TEXT))
    return np.where(blank(beyond), lengths.clip(max=width), lengths)
