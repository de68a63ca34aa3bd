"""Find the header among the first rows of a text file or a sheet, under any titles."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ntk2st.tables.dates import is_date
from ntk2st.tables.labels import NO_VALUE, tidy
from ntk2st.tables.numerals import is_numeral
from ntk2st.tables.sample import counted, quote

HEAD = 100  # The header is found within this many rows that are not empty.

# Not a value such as #1, #ff0000 or #N/A, nor a column that is named "#" or "# of rooms".
COMMENT = re.compile(r" *(#+ (?!of )|#!|##+$|```)")


class Row(NamedTuple):
    """A row that is not empty, with its stripped cells and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return {index for index, cell in enumerate(self.cells) if cell}

    @property
    def is_comment(self) -> bool:
        return COMMENT.match(self.cells[0]) is not None


class Layout(NamedTuple):
    """The column names, if there are any, and the index of the first row of data."""

    names: list[str] | None
    start: int
    notes: list[str]


def kind(cell: str) -> str:
    """``number``, ``date``, ``word``, or ``""`` for a cell with no value."""
    if cell.lower() in NO_VALUE:
        return ""
    return "number" if is_numeral(cell) else "date" if is_date(cell) else "word"


def find_header(name: str, head: list[Row]) -> Layout:
    """Tell titles, header and data apart.

    Args:
        name: The file, for notes.
        head: Its first rows.
    """
    written = [index for index, row in enumerate(head) if not row.is_comment]
    if not written:
        return Layout(None, len(head), [])
    # The lower rows stand for the data, since titles and the header are all above.
    lower = [head[index] for index in written[len(written) // 2 :][-20:]]
    length = Counter(len(row.cells) for row in lower).most_common(1)[0][0]
    lower = [row for row in lower if len(row.cells) == length]
    body = [
        Counter(filter(None, map(kind, cells)))
        for cells in zip(*(r.cells for r in lower), strict=True)
    ]
    kinds = [counts.most_common(1)[0][0] if counts else "" for counts in body]
    used = set().union(*(row.filled for row in lower))

    first_data = next((i for i in written if _is_data(head[i], kinds, used)), len(head))
    above = [index for index in written if index < first_data]
    header = _choose(head, above, kinds, used)
    if header is not None and _recurs(head[header], head[header + 1 :], kinds):
        header, first_data = None, header
    if header is not None:
        names, start = list(map(tidy, head[header].cells)), header + 1
        titles = [index for index in above if index < header]
    else:
        # With no header to end them, only rows too short for data can be titles.
        start = next(
            (i for i in above if len(head[i].cells) == length and len(head[i].filled) > 1),
            first_data,
        )
        titles = [index for index in above if index < start]
        names = _commented_names(head[start - 1], used) if start else []

    notes = []
    if titles:
        first = ", ".join(filter(None, head[titles[0]].cells))
        notes.append(
            f"{name}: left out {counted(len(titles), 'title row')} above the table, "
            f"starting with {quote(first)}."
        )
    return Layout(names or None, start, notes)


def _is_data(row: Row, kinds: list[str], used: set[int]) -> bool:
    """Whether a row could be an observation, even a faulty one, and so must not be skipped."""
    own = list(map(kind, row.cells))
    if not any(own):
        return not row.filled or row.filled == used or len(row.filled) > 1
    pairs = list(zip(own, kinds, strict=False))
    agree = sum(mine == theirs != "word" for mine, theirs in pairs if mine)
    if next(filter(None, own)) == "number":
        return "word" not in own or (agree > 0 and not _names_values(row, pairs))
    # A line such as "Rows:, 120" fills only the start of a wider table.
    labelled = row.cells[0].endswith(":") or (len(row.cells) < len(kinds) and own[0] == "word")
    return agree > 0 and not labelled and not _names_values(row, pairs)


def _names_values(row: Row, pairs: list[tuple[str, str]]) -> bool:
    """Whether a row with numbers in it is a header all the same, such as one of years."""
    cells = zip(row.cells, pairs, strict=False)
    years = [cell for cell, (mine, _) in cells if mine == "number"]
    if len(years) > 1 and all(re.fullmatch(r"(19|20)\d\d", year) for year in years):
        steps = {int(b) - int(a) for a, b in pairwise(years)}
        if len(steps) == 1 and steps <= {-1, 1, 5, 10} and pairs[0][0] == "word":
            return True
    # Names outnumber values, or else this is an observation with a slip in it.
    over_values = [
        mine == theirs for mine, theirs in pairs if mine and theirs in ("number", "date")
    ]
    return over_values.count(False) > over_values.count(True) or (
        not all(over_values) and all(year.isdecimal() for year in years) and len(pairs) > 2
    )


def _choose(head: list[Row], above: list[int], kinds: list[str], used: set[int]) -> int | None:
    """Which of the rows above the data is the header."""
    # An index column has no name.
    needed = used - {min(used)} if len(used) > 1 and kinds[min(used)] != "word" else used
    full = [index for index in above if head[index].filled >= needed and head[index].filled]
    has_values = bool({"number", "date"} & set(kinds))
    if len(used) == 1 and has_values:
        return full[-1] if full else None
    if not full:
        # One with a name lacking or of the wrong width, which the rows will expose.
        wide = [index for index in above if len(head[index].filled) > 1]
        return max(wide, key=lambda index: len(head[index].filled), default=None)
    # An empty line ends a title, however wide. Below the header, a row may be all words.
    spaced = [b for a, b in pairwise(above) if head[b].line > head[a].line + 1 and b in full]
    if has_values and spaced and _heads_values(head[spaced[-1]], kinds):
        return spaced[-1]
    if len(used) == 1 and spaced == [1] and " " in "".join(head[0].cells):
        return 1
    return full[0]


def _heads_values(row: Row, kinds: list[str]) -> bool:
    pairs = zip(row.cells, kinds, strict=False)
    return any(kind(cell) == "word" and below in ("number", "date") for cell, below in pairs)


def _recurs(row: Row, below: list[Row], kinds: list[str]) -> bool:
    """Whether a row of words is an observation, since most of them come again below it."""
    if _heads_values(row, kinds):
        return False
    others = [other for other in below if other.cells != row.cells or len(row.filled) == 1]
    again = sum(any(o.cells[i : i + 1] == [row.cells[i]] for o in others) for i in row.filled)
    return again > len(row.filled) / 2


def _commented_names(row: Row, used: set[int]) -> list[str]:
    """The names in a comment such as ``# a,b``, which ``numpy.savetxt`` writes."""
    names = [row.cells[0].lstrip("# "), *row.cells[1:]]
    fits = row.cells[0].startswith("#") and row.filled == used
    return list(map(tidy, names)) if fits and not any(map(is_numeral, names)) else []
