"""Which character separates the cells of a text file, judged from its first lines.

General sniffers cut ``1,5`` and ``New York`` in two, or prefer the ``;`` inside a column of tags.
Knowing what values and headers look like avoids that.
"""

import csv
import re
from collections import Counter

from ntk2st.tables.layout import COMMENT, HEAD, is_value

ONE_COLUMN = "\x1f"  # A separator that no text contains.

_SEPARATORS = "\t;|,"  # On a tie the rarer wins, since commas also stand in numbers and names.


def sniff(lines: list[str]) -> str:
    """The separator that cuts the most rows, the header among them, into equally many cells.

    Example:
        >>> sniff(["tags,n", "a;b,1", "c;d,2"]), sniff(["a;b", "1,5;2,5", "3,5;4,5"])
        (',', ';')
    """
    lines = list(filter(str.strip, lines))[:HEAD]
    if declared := re.match(r'"?sep=(.)', "".join(lines[:1]), re.IGNORECASE):
        return declared[1]
    # Padding would pass for a separator.
    lines = [re.sub(r" *([,;|\t]) *| +", lambda m: m[1] or " ", s).strip(" \n") for s in lines]
    lines = [s for s in lines if s.strip(_SEPARATORS) and not COMMENT.match(s)]
    if not lines or _is_one_column_of_values(lines):
        return ONE_COLUMN
    values = list(map(is_value, lines[-1].split(" ")))
    candidates = " " * all(values) + _SEPARATORS + " " * any(values)
    scores = {each: _regular_rows(lines, each) for each in candidates}
    best = max(scores, key=lambda each: scores[each])
    return best if scores[best] else ONE_COLUMN


def _regular_rows(lines: list[str], separator: str) -> int:
    """How many rows have the usual number of cells, or 0 if this is no separator."""
    rows = list(csv.reader(lines, delimiter=separator))
    counts = list(map(len, rows))
    usual, times = max(Counter(counts).items(), key=lambda pair: (pair[0] > 1, pair[1]))
    lower, values = counts[len(counts) // 2 :], list(map(is_value, rows[-1]))
    if counts[0] == usual:
        splits = usual > 1 and max(lower) > 1
    elif separator == " ":
        splits = all(values)
    else:
        # The first line is a title, unless it heads one column that has this character in cells.
        heads_tags = separator in ";|" and lines[0].isidentifier() and not any(values)
        splits = counts[0] > 1 or (lower.count(usual) >= 0.8 * len(lower) and not heads_tags)
    return times if splits else 0


def _is_one_column_of_values(lines: list[str]) -> bool:
    """Whether lines such as ``1,5`` or ``3 May 2024`` hold one value each."""
    values = list(filter(is_value, lines))
    if len(values) < len(lines) // 2 or not values:
        return False
    inside = set("".join(values)) & set(", ")
    if first := lines.index(values[0]):
        return not set(lines[first - 1]) & (inside | set(_SEPARATORS))
    # With no header, 1,5 is two whole numbers. But none is written 05 or -0, or with letters.
    return any(re.search(r",0\d|^-0,|[^-\d., ]|\d-", value) for value in values)
