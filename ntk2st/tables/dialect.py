"""Which character separates the cells of a text file, judged from its first lines."""

import csv
import re
from collections import Counter
from itertools import takewhile

from ntk2st.tables.dates import is_date
from ntk2st.tables.layout import COMMENT
from ntk2st.tables.numerals import is_numeral

ONE_COLUMN = "\x1f"  # A separator that no text contains.

_SEPARATORS = "\t;|,"  # On a tie the rarer wins, since commas also stand in numbers and names.


def sniff(lines: list[str]) -> tuple[str, str]:
    """The separator and the quote character.

    The separator is the one that cuts the most rows, the header among them, into equally many
    cells. One that merely stands in some text does not.

    Example:
        >>> sniff(["tags,n", "a;b,1", "c;d,2"]), sniff(["a;b", "1,5;2,5", "3,5;4,5"])
        ((',', '"'), (';', '"'))
    """
    # Padding would pass for a separator.
    head = [re.sub(r" *([,;|\t]) *| +", lambda m: m[1] or " ", s).strip(" \n") for s in lines]
    head = [line for line in head if line.strip(_SEPARATORS) and not COMMENT.match(line)]
    if not head:
        return ",", '"'
    apostrophes = all(re.search(r"(^|[,;|\t])'[^']*'($|[,;|\t])", line) for line in head[-5:])
    quote = "'" if apostrophes and not any('"' in line for line in head) else '"'
    if _is_one_column(head):
        return ONE_COLUMN, quote
    candidates = _SEPARATORS
    if " " in head[-1] and all(map(_is_spaced, head[len(head) // 2 :][:10])):
        numeric = all(map(is_numeral, head[-1].split()))
        candidates = " " + candidates if numeric else candidates + " "
    scores = {each: _regularity(head, each, quote) for each in candidates}
    best = max(scores, key=lambda each: scores[each])
    return best if scores[best] else ONE_COLUMN, quote


def _regularity(lines: list[str], separator: str, quote: str) -> float:
    """The share of rows with the usual number of cells, or 0 if this is no separator."""
    rows = []
    try:
        for row in csv.reader(lines, delimiter=separator, quotechar=quote):
            rows.append(row)
    except csv.Error:
        pass  # An open quote, which reading the whole file will place.
    counts = list(map(len, rows))
    several = Counter(count for count in counts if count > 1)
    if not several:
        return 0
    usual, times = several.most_common(1)[0]
    lower = counts[len(counts) // 2 :]
    if counts[0] == 1 and lower.count(usual) < 0.8 * len(lower):
        return 0  # One column of text, with this character in some cells.
    if separator == " " and counts[0] != usual and not all(map(is_numeral, rows[-1])):
        return 0
    # Cutting inside quotes, as a wrong separator does, leaves them in the cells.
    return times / len(rows) - 0.5 * any(cell.count(quote) % 2 for cell in rows[-1]) * (
        usual > 1
    ) / len(rows)


def _is_spaced(line: str) -> bool:
    """Whether a line could be values with spaces between them."""
    words = line.split(" ")
    if is_date(line) or (is_numeral(line) and not all(map(is_numeral, words))):
        return False
    return len(words) > 1 and any(is_numeral(word) or word.lower() == "nan" for word in words)


def _is_one_column(lines: list[str]) -> bool:
    """Whether lines such as ``1,5`` hold one value each, rather than two."""
    values = list(takewhile(lambda s: is_numeral(s) or is_date(s) or s == '""', reversed(lines)))
    above = lines[: len(lines) - len(values)]
    if not values or re.search(r"^[-+]?[\d.]+[,;|\t ]", "\n".join(above), re.MULTILINE):
        return False
    inside = set("".join(values)) & set(", ")
    if above:
        return not set(above[-1]) & (inside | set(_SEPARATORS))
    # No whole number is written 05 or -0.
    return not inside or any(is_date(v) or re.search(r",0\d|^-0,", v) for v in values)
