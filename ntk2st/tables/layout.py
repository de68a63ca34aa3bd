"""Find the header among the first rows of a text file or a sheet, under any titles."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice, pairwise
from statistics import mode
from typing import NamedTuple

from ntk2st.errors import InputError
from ntk2st.tables.dates import is_date
from ntk2st.tables.labels import NO_VALUE, tidy
from ntk2st.tables.limits import check_size
from ntk2st.tables.numerals import is_numeral
from ntk2st.tables.sample import counted, quote

HEAD = 100  # The header is found within this many rows that are not empty.

# Not a value such as #1, #ff0000 or #N/A, nor a column that is named "#" or "# of rooms".
COMMENT = re.compile(r"#+ (?!of )|##|```|sep=")
_YEAR = re.compile(r"(19|20)\d\d$")


class Row(NamedTuple):
    """A row's stripped cells, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return {index for index, cell in enumerate(self.cells) if cell}


class Layout(NamedTuple):
    """Where a table is.

    Attributes:
        names: The header, if there is one.
        start: The first line below the titles and the header.
        width: The number of columns, of which the last may be empty.
        needed: The number of cells that every row must have.
        notes: What was left out.
    """

    names: list[str] | None
    start: int
    width: int
    needed: int
    notes: list[str]


def is_value(cell: str) -> bool:
    """Whether a stripped cell spells a number or a date."""
    return is_numeral(cell) or is_date(cell)


def is_word(cell: str) -> bool:
    """Whether a stripped cell is neither a value nor missing."""
    return cell.lower() not in NO_VALUE and not is_value(cell)


def find_layout(name: str, rows: Iterable[Row]) -> Layout:
    """Tell the titles, the header and the data of the file ``name`` apart."""
    head = []
    for row in islice((row for row in rows if any(row.cells)), HEAD):
        check_size(name, 0, len(row.cells))
        head.append(row)
    if not head:
        raise InputError(f"{name} has no rows of data")
    body = _Body(head)
    first = next((i for i, row in enumerate(head) if body.is_data(row)), len(head))
    header = _named_header(head[:first], body)
    if header and not body.valued and _recurs(header, head):
        header = None
    top = header or next((row for row in head if not body.is_title(row)), head[0])
    above, below = head[: head.index(top)], head[head.index(top) + 1 :]
    names: list[str] | None
    if header or (below and _is_numbered_header(name, top, below)):
        names, start = list(map(tidy, top.cells)), top.line + 1
    else:
        names, start, below = _commented_names(above, body), top.line, [top]
    if not below:
        raise InputError(f"{name} has no rows of data")

    notes = []
    if start > top.line and not header:
        notes.append(f"{name}: read {quote(', '.join(top.cells))} as the column names.")
    if titles := [row for row in above if not COMMENT.match(row.cells[0])]:
        notes.append(
            f"{name}: left out {counted(len(titles), 'title row')} above the table, "
            f"starting with {quote(', '.join(filter(None, titles[0].cells)))}."
        )
    width = len(names) if names else body.length
    return Layout(names, start, width, min(width, max(top.filled | body.used) + 1), notes)


class _Body:
    """What the data looks like, going by the lower rows, since titles and header are above."""

    def __init__(self, head: list[Row]) -> None:
        lower = head[len(head) // 2 :][-20:]
        lengths = Counter(len(row.cells) for row in lower)
        self.length = max(lengths, key=lambda length: (lengths[length], length))
        rows = [row.cells for row in lower if len(row.cells) == self.length]
        columns = dict(enumerate(zip(*rows, strict=True)))
        self.used = {index for index, cells in columns.items() if any(cells)}
        self.valued = {i for i, cells in columns.items() if _are_values(cells)}

    def is_title(self, row: Row) -> bool:
        """Whether a row has too few cells for the table, or is a line such as ``Rows:, 120``."""
        first = row.cells[min(row.filled)]
        narrow = len(row.cells) < self.length or len(row.filled) == 1 < len(self.used)
        labelled = first.endswith(":") and len(row.filled) == 2
        return bool(COMMENT.match(first)) or labelled or (narrow and is_word(first))

    def is_data(self, row: Row) -> bool:
        """Whether a row has values, and no words, in the columns of values."""
        cells = [row.cells[index] for index in row.filled & self.valued]
        return any(map(is_value, cells)) and not any(map(is_word, cells)) and not self.is_title(row)

    def is_heading(self, row: Row) -> bool:
        """Whether it has mostly names there, unlike an observation with a slip in it."""
        cells = [row.cells[index] for index in row.filled & self.valued]
        return sum(map(is_word, cells)) > sum(is_value(c) and not _YEAR.match(c) for c in cells)


def _are_values(cells: Iterable[str]) -> bool:
    return mode([*(is_value(c) for c in cells if c.lower() not in NO_VALUE), False])


def _named_header(above: list[Row], body: _Body) -> Row | None:
    """The header among the rows above the data."""
    rows = [row for row in above if not COMMENT.match(row.cells[0])]
    if body.valued:
        rows = list(filter(body.is_heading, rows))
    # An index column has no name.
    needed = body.used - {0} if len(body.used) > 1 and 0 in body.valued else body.used
    full = [row for row in rows if needed <= row.filled and max(row.filled) < body.length]
    if not full:
        wide = [row for row in rows if len(row.filled) > 1]
        return max(wide, key=lambda row: len(row.filled), default=None)
    # An empty line ends a title, however wide. Without one, a second row of words holds units.
    spaced = [b for a, b in pairwise(above) if b.line > a.line + 1 and b in full]
    if body.valued and spaced:
        return spaced[-1]
    if len(body.used) == 1 and (body.valued or spaced[:1] == full[1:2] != []):
        # Above a single column, only its spaces tell a title from the name.
        rows = full if body.valued else full[:2]
        return next((row for row in rows if " " not in "".join(row.cells)), rows[-1])
    return full[0]


def _recurs(row: Row, head: list[Row]) -> bool:
    """Whether a row of words is an observation, since all of them come again in other rows."""
    others = [o for o in head if o is not row and (o.cells != row.cells or len(row.filled) == 1)]
    return all(any(o.cells[i : i + 1] == [row.cells[i]] for o in others) for i in row.filled)


def _is_numbered_header(name: str, row: Row, below: list[Row]) -> bool:
    """Whether a row names its columns by years, or by the 0, 1, 2 that pandas writes."""
    places = [index for index in sorted(row.filled) if is_value(row.cells[index])]
    if not places or not all(row.cells[index].isdecimal() for index in places):
        return False
    numbers = [int(row.cells[index]) for index in places]
    steps = {b - a for a, b in pairwise(numbers)}
    if all(_YEAR.match(row.cells[index]) for index in places):
        return steps in ({1}, {-1}, {5}, {10})
    if numbers[0] != 0 or steps - {1}:
        return False
    under = (cell for other in below for cell in other.cells[places[0] : places[-1] + 1])
    indexed = not row.cells[0] and all(other.cells[0].isdecimal() for other in below)
    if len(numbers) > 2 or indexed or not any(map(str.isdecimal, under)):
        return True
    raise InputError(
        f"{name}, line {row.line}: {quote(','.join(row.cells))} could be a header or data; "
        "replace it with column names, or add names above it"
    )


def _commented_names(above: list[Row], body: _Body) -> list[str] | None:
    """The names in a comment such as ``# a,b``, which ``numpy.savetxt`` writes."""
    if not above or not above[-1].cells[0].startswith("#"):
        return None
    first, *rest = above[-1].cells
    names = list(filter(None, map(tidy, [first.lstrip("#"), *rest])))
    return names if len(names) == body.length and not any(map(is_value, names)) else None
