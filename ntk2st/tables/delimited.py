"""CSV and its relatives: the first rows are examined in Python, and Arrow splits the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.errors import InputError
from ntk2st.tables.cells import TEXT, blank, from_arrow
from ntk2st.tables.dialect import sniff
from ntk2st.tables.layout import COMMENT, HEAD, Row, find_header
from ntk2st.tables.limits import check_size
from ntk2st.tables.sample import Sample, counted
from ntk2st.tables.text import read_text
from ntk2st.tables.trimming import trim_rows

_BLOCK = 1 << 24  # Arrow's unit of work, which must hold the longest row.


def read_delimited(path: Path) -> Sample:
    """Read the table in a text file.

    Raises:
        InputError: If the file is too large, is not text, or has ragged rows or none.
    """
    name, data = str(path), read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK))
    declared = re.match(rb'"?sep=([\t -~])', data, re.IGNORECASE)
    if declared:
        separator, quote = declared[1].decode(), '"'
    else:
        separator, quote = sniff(list(islice(filter(str.strip, _lines(data)), HEAD)))
    dialect = {"delimiter": separator, "quotechar": quote, "skipinitialspace": True}

    head = list(islice(_rows(name, data, dialect, skip=int(bool(declared))), HEAD))
    names, start, notes = find_header(name, head)
    if start >= len(head):
        raise InputError(f"{name} has no rows of data")
    lengths = Counter(len(row.cells) for row in head[start:] if not row.is_comment)
    length = max(lengths, key=lambda each: (lengths[each], each), default=1)
    named = max((index + 1 for index, each in enumerate(names or []) if each), default=0)
    width = named or min(length, max(max(row.filled, default=0) + 1 for row in head[start:]))
    length = max(length, width)
    check_size(name, 0, width)

    first = head[start].line
    if length == 1 and start and names:
        first = head[start - 1].line + 1  # An empty line here is a missing value.
    body = memoryview(data)[sum(map(len, islice(io.BytesIO(data), first - 1))) :]
    if _is_padded(data, separator, quote):
        body = memoryview(_unpadded(body, dialect))
    del data
    sample = Sample(
        name, names and names[:width], [], np.empty(0), separator=separator, notes=notes
    )
    _fill(sample, body, first, dialect, width, length)
    trim_rows(sample)
    return sample


def _lines(data: bytes | memoryview) -> Iterator[str]:
    return map(bytes.decode, io.BytesIO(data))


def _rows(name: str, data: bytes, dialect: dict[str, Any], skip: int) -> Iterator[Row]:
    """The rows that are not empty."""
    lines = islice(_lines(data), skip, None)
    reader, line = (
        csv.reader(map(str.lstrip, lines) if dialect["delimiter"] == " " else lines, **dialect),
        skip + 1,
    )
    try:
        for written in reader:
            cells = list(map(str.strip, written))
            if cells[1:] and cells[0] == "#" and dialect["delimiter"] == " ":
                cells[:2] = [f"# {cells[1]}"]
            if any(cells):
                yield Row(line, cells)
            line = skip + reader.line_num + 1
    except csv.Error:
        raise InputError(f"{name}, line {line}: a quote is left open") from None


def _is_padded(data: bytes, separator: str, quote: str) -> bool:
    """Whether there are spaces that Arrow would take for cells, or for text before a quote."""
    if separator == " ":
        return b"  " in data or b"\n " in data
    return quote.encode() in data and f"{separator} {quote}".encode() in data


def _unpadded(body: memoryview, dialect: dict[str, Any]) -> bytes:
    output = io.StringIO()
    writer = csv.writer(output, **dialect | {"skipinitialspace": False}, lineterminator="\n")
    for cells in csv.reader(_lines(body), **dialect):
        if dialect["delimiter"] == " " and cells and not cells[-1]:
            cells.pop()
        writer.writerow(cells)
    return output.getvalue().encode()


def _fill(
    sample: Sample, body: memoryview, first: int, dialect: dict[str, Any], width: int, length: int
) -> None:
    """Split the rows from line ``first`` on, most of which have ``length`` cells."""
    columns, odd = _split(sample.name, body, dialect, length)
    numbers = np.arange(len(columns[0]) + len(odd))
    regular = np.ones(len(numbers), bool)
    regular[list(odd)] = False

    # A quoted cell may run over several lines.
    spans = np.ones(len(numbers), int)
    if body.obj.find(dialect["quotechar"].encode()) >= 0:  # type: ignore[attr-defined]
        for cells in columns:
            if b"\n" in (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
                spans[regular] += pc.count_substring(cells, "\n").fill_null(0).to_numpy()
        spans[list(odd)] += np.array([text.count("\n") for text in odd.values()], int)
    lines = first + np.cumsum(spans) - spans
    if len(lines) and spans[-1] > 1:
        _check_closed(sample, body, int(lines[-1]), first, dialect)

    for cells in columns[width:]:
        if not (empty := blank(cells)).all():
            row = int(empty.argmin())
            count = max(
                i + 1 for i, each in enumerate(columns) if not blank(each[row : row + 1])[0]
            )
            raise _ragged(sample, lines[regular][row], width, count)
    sample.columns, sample.lines = columns[:width], lines[regular]
    _mend(sample, ((int(lines[number]), text) for number, text in odd.items()), dialect)


def _split(
    name: str, body: memoryview, dialect: dict[str, Any], length: int
) -> tuple[list[pa.Array], dict[int, str]]:
    """The columns of the rows with ``length`` cells, and the other rows' text by their index."""
    import pyarrow.csv as arrow_csv

    odd: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(length)))
    pieces: list[list[pa.Array]] = [[] for _ in names]
    rows = 0
    # With one thread, since only then does Arrow number the rows that it sets aside.
    reader = arrow_csv.open_csv(
        pa.BufferReader(pa.py_buffer(body)),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK),
        arrow_csv.ParseOptions(
            delimiter=dialect["delimiter"],
            quote_char=dialect["quotechar"],
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    for batch in reader:
        rows += len(batch)
        check_size(name, rows, 0, rows * length)
        for column, piece in zip(pieces, batch.columns, strict=True):
            column.append(piece)
    return [from_arrow(pa.chunked_array(pieces.pop(0), TEXT)) for _ in names], odd


def _check_closed(
    sample: Sample, body: memoryview, line: int, first: int, dialect: dict[str, Any]
) -> None:
    """Refuse a last row whose quote never ends, and so has swallowed the rows below it."""
    try:
        next(csv.reader(islice(_lines(body), line - first, None), **dialect, strict=True))
    except csv.Error:
        raise InputError(f"{sample.name}, line {line}: a quote is left open") from None


def _mend(sample: Sample, odd: Iterable[tuple[int, str]], dialect: dict[str, Any]) -> None:
    """Put back the rows that differ only in blanks at their end, and refuse the ragged."""
    width, rows, lines = len(sample.columns), [], []
    last = sample.lines[~blank(sample.columns[0])].max(initial=0)
    for line, text in odd:
        cells = next(csv.reader(io.StringIO(text), **dialect), [])
        count = max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)
        if count == 0:
            cells = []
        elif COMMENT.match(text) or (count == 1 < width and re.match(r"#\D", text)):
            cells = [text if COMMENT.match(text) else f"# {text}"]
        elif not count <= width <= len(cells) and not _is_footnote(sample, line, last, count):
            raise _ragged(sample, line, width, count if count > width else len(cells))
        rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
        lines.append(line)
    if rows:
        merged = np.concatenate([sample.lines, lines])
        order = np.argsort(merged)
        for index, added in enumerate(zip(*rows, strict=True)):
            joined = pa.concat_arrays([sample.columns[index], pa.array(added, TEXT)])
            sample.columns[index] = joined.take(order)
        sample.lines = merged[order]


def _is_footnote(sample: Sample, line: int, last: int, count: int) -> bool:
    """Whether a lone cell stands below the table, with an empty line between them."""
    return (
        count == 1 and line > last and bool(((sample.lines > last) & (sample.lines < line)).any())
    )


def _ragged(sample: Sample, line: int, width: int, count: int) -> InputError:
    remedy = "put quotes around cells that hold the separator" if count > width else "complete it"
    return InputError(
        f"{sample.name}, line {line}: the table has {counted(width, 'column')}, but this row "
        f"has {count}; {remedy}"
    )
