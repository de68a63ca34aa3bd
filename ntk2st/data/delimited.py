"""A delimited text file as a grid of string cells: text, dialect, rows, header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import clevercsv
import numpy as np

from ntk2st.data.numerals import is_missing, is_numeral
from ntk2st.errors import InputError

MAX_TEXT_BYTES = 2 * 10**9

_HEAD = 200  # The dialect and the header are found within this many rows.
_CHUNK = 10_000  # Rows held as Python strings, which take several times NumPy's memory.
_ONE_COLUMN = "\0"  # A separator that no text contains.
# Not a value such as #1, #N/A or #DIV/0!, nor a column that is named #.
_COMMENT = re.compile(r" *#(?!\d|N/A|[A-Z/0]+[!?]|[,;|\t#]*[,;|\t])")


@dataclass(frozen=True)
class Grid:
    """The table in a file, before its columns are given types.

    Attributes:
        path: The file, for messages.
        separator: The character between cells.
        names: The header, or ``None`` if there is none. An unnamed column has ``""``.
        cells: Stripped strings, ``(rows, columns)``.
        lines: The line on which each row starts, counted from 1, ``(rows,)``.
    """

    path: Path
    separator: str
    names: list[str] | None
    cells: np.ndarray
    lines: np.ndarray

    def error(self, row: int, column: int, cause: str) -> InputError:
        """An error that points at one cell."""
        label = repr(self.names[column]) if self.names else column + 1
        return InputError(f"{self.path}, line {self.lines[row]}, column {label}: {cause}")


class _Row(NamedTuple):
    line: int
    cells: list[str]  # Without the blanks at the end.
    length: int  # With them.
    comment: bool


def read_grid(path: Path) -> Grid:
    """Read the table in a text file, leaving out titles, comments and empty rows.

    Raises:
        InputError: If the file is too large, is not text, or has ragged rows or none.
    """
    lines = io.StringIO(_read_text(path), newline=None).readlines()
    if lines and (declared := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)):
        separator, quote, lines[0] = declared[1], '"', ""
    else:
        separator, quote = _sniff(lines)
    rows = _split(path, lines, separator, quote)

    head = list(islice(rows, _HEAD))
    width = _usual_width(head)
    names, start = _find_header(head, width)
    body = (row for row in chain(head[start:], rows) if not row.comment)
    return Grid(path, separator, names, *_stack(path, body, len(names) if names else width))


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} is over the {MAX_TEXT_BYTES / 1e9:g} GB limit for text files; "
            "save it as .npy or keep fewer rows"
        )
    match = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not readable as text; save it as a UTF-8 CSV file")
    return str(match)


def _sniff(lines: list[str]) -> tuple[str, str]:
    """The separator and the quote character, judged from the first lines."""
    # Padding would pass for a separator, and titles follow no dialect.
    head = [re.sub(r" *([,;|\t]) *| +", lambda m: m[1] or " ", s).strip() for s in lines[:_HEAD]]
    head = [line for line in head if line.strip(",;|\t") and not _COMMENT.match(line)]
    sample = [line for line in head if re.search(r"\d", line)][-10:] or head[-10:]
    if not sample:
        return ",", '"'
    if _is_one_column(head):
        return _ONE_COLUMN, '"'
    dialect = clevercsv.Sniffer().sniff("\n".join(sample), delimiters=_candidates(sample[-1]))
    return (dialect and dialect.delimiter) or ",", (dialect and dialect.quotechar) or '"'


def _candidates(line: str) -> str:
    """The possible separators, leaving out those that are part of the numbers in ``line``."""
    if set(line) & set(";\t|"):
        return ";\t|"
    return " " if " " in line and all(map(is_numeral, line.split())) else ", "


def _is_one_column(lines: list[str]) -> bool:
    """Whether lines such as ``1,5`` hold one number each, rather than two."""
    numbers = list(takewhile(is_numeral, reversed(lines)))
    above = lines[: len(lines) - len(numbers)]
    if not numbers or re.search(r"^[-+]?[\d.]+[,;|\t ]", "\n".join(above), re.MULTILINE):
        return False
    inside = set("".join(numbers)) & set(", ")
    if above:
        return not set(above[-1]) & (inside | set(",;|\t"))
    # No whole number is written 05 or -0.
    return not inside or any(re.search(r",0\d|^-0,", number) for number in numbers)


def _split(path: Path, lines: list[str], separator: str, quote: str) -> Iterator[_Row]:
    """The rows that are not empty."""
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)
    line = 1
    try:
        for written in reader:
            text, cells = lines[line - 1], list(map(str.strip, written))
            while cells and not cells[-1]:
                cells.pop()
            # A lone "" is how pandas writes a missing value in a single column.
            if cells or text.strip() == '""':
                yield _Row(line, cells or [""], len(written), bool(_COMMENT.match(text)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; is a quote left open?") from None


def _usual_width(head: list[_Row]) -> int:
    """The commonest number of cells, among the rows with numbers if there are any."""
    numeric = [row for row in head if any(map(is_numeral, row.cells)) and not row.comment]
    counts = Counter(len(row.cells) for row in numeric or head)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_data(row: _Row, width: int) -> bool:
    """Whether a row could be an observation, even a faulty one, and so must not be skipped."""
    filled = [cell for cell in row.cells if cell]
    if row.comment:
        return False
    if all(map(is_missing, filled)) or is_numeral(filled[0]):
        return True
    wordless = not any(map(str.isalpha, "".join(filled)))
    return len(row.cells) == width and (wordless or any(map(is_numeral, filled)))


def _find_header(head: list[_Row], width: int) -> tuple[list[str] | None, int]:
    """The column names, if there are any, and the index of the first row of data."""
    start = next((i for i, row in enumerate(head) if _is_data(row, width)), len(head))
    block = max((i for i in range(1, start) if head[i].line > head[i - 1].line + 1), default=0)
    written = [i for i in range(start) if not head[i].comment]
    # Take the first that fits, since a second may be a row of text. An empty line ends a title.
    for index in sorted(written, key=lambda i: i < block):
        if len(head[index].cells) == width:
            return head[index].cells, index + 1
    if start == 0:
        return None, 0

    last = head[start - 1]
    if last.comment:
        return _commented_names(last.cells, width), start
    if len(last.cells) > 1 and start < len(head) and head[start].line == last.line + 1:
        return last.cells, start  # A header of the wrong width, which the rows will expose.
    return None, start


def _commented_names(cells: list[str], width: int) -> list[str] | None:
    """The names in a comment such as ``# a b``, which ``numpy.savetxt`` writes."""
    first = cells[0].removeprefix("#").strip()
    names = [first, *cells[1:]] if first else cells[1:]
    return names if len(names) == width and not any(map(is_numeral, names)) else None


def _stack(path: Path, rows: Iterator[_Row], width: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells, ``(rows, width)``, and the line numbers, ``(rows,)``."""
    blocks, lines = [], []
    while chunk := list(islice(rows, _CHUNK)):
        for line, cells, length, _ in chunk:
            if not len(cells) <= width <= length:
                raise InputError(
                    f"{path}, line {line}: the table has {width} column(s), "
                    f"but this row has {len(cells)}"
                )
            cells.extend([""] * (width - len(cells)))
            lines.append(line)
        blocks.append(np.array([row.cells for row in chunk], dtype=np.dtypes.StringDType()))
    if not blocks:
        raise InputError(f"{path} has no rows of data")
    return np.concatenate(blocks), np.array(lines)
