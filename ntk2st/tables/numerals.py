"""Numbers as people write them: decimal marks, thousands, signs, units and clock times."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.cells import TEXT, mask

MARKS = (".", ",")

_SPACE = " \u00a0\u2009\u202f"
_MINUS = "-−–"
_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY"
# A letter needs a space before it, or codes such as 4g and 5m would be numbers.
_MEASURE = rf"%|°[CF]?|[{_SPACE}](?:[kmµ]?g|[kcmµ]?m|m?[slL]|h|min|lbs?|kWh|[kMG]B|kr|zł)"
_DRESSED = (
    rf"^(?P<lead>[{_MINUS}+(]?)[{_SPACE}]?(?P<before>{_MONEY})?[{_SPACE}]?(?P<sign>[{_MINUS}+(]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,'’{_SPACE}]*[0-9])?\.?(?:[eE][{_MINUS}+]?[0-9]+)?"
    rf"|(?i:inf|infinity)|∞)[{_SPACE}]?(?P<after>{_MONEY}|{_MEASURE})?(?P<tail>[{_MINUS})]?)$"
)
_CLOCK = (
    r"^(?:(?P<days>-?[0-9]+) days?,? \+?)?(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>[AaPp][Mm])?$"
)
_FULL_WIDTH = "[０-９]"


def _grammar(mark: str) -> str:
    """The unsigned numbers whose decimal mark is ``mark``."""
    other = "," if mark == "." else "."
    plain = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][{_MINUS}+]?[0-9]+)?"
    groups = [rf"[0-9]{{0,2}}(?:[{each}][0-9]{{3}})+" for each in (other, "'’", _SPACE)]
    if mark == ".":
        groups.append(r"[0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # Lakhs and crores.
    return rf"^(?:{plain}|[1-9](?:{'|'.join(groups)})(?:[{mark}][0-9]*)?|(?i:inf|infinity)|∞)$"


_GRAMMARS = {mark: re.compile(_grammar(mark)) for mark in MARKS}
_dressed, _clock = re.compile(_DRESSED).match, re.compile(_CLOCK).match


def _marks(cell: str) -> list[str]:
    found = _dressed(cell)
    return [mark for mark in MARKS if found and _GRAMMARS[mark].match(found["digits"])]


def is_numeral(cell: str) -> bool:
    """Whether a stripped cell spells a number in some convention."""
    return bool(_marks(cell) or _clock(cell))


def read_plain(text: pa.Array) -> dict[str, np.ndarray] | None:
    """Read a column of bare numbers quickly, if its first cells leave no doubt about the mark.

    Returns:
        The values under their decimal mark, or under ``""`` if they have none.
    """
    first = text.slice(0, 2000).drop_null().slice(0, 30).to_pylist()
    marks = next((marks for marks in map(_marks, first) if len(marks) < 2), None)
    if marks == []:
        return None
    mark = marks[0] if marks else ""
    if mark != "." and any(_holds(text, other) for other in MARKS if other != mark):
        return None
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    with suppress(pa.ArrowInvalid):
        text.slice(0, 2000).cast(pa.float64())  # A cast that fails is slow, so fail on a few.
        return {mark: text.cast(pa.float64()).to_numpy(zero_copy_only=False)}
    return None


def _holds(text: pa.Array, character: str) -> bool:
    return bool(pc.any(pc.match_substring(text, character)).as_py())


def read_numbers(text: pa.Array) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Read stripped cells under each decimal mark.

    Returns:
        The values under each mark, NaN where a cell is no number under it, and each cell's unit.

    Example:
        >>> values, units = read_numbers(pa.array(["1,234", "(0,5 €)", "12.5%"], TEXT))
        >>> values["."].tolist(), values[","].tolist(), units.tolist()
        ([1234.0, nan, 0.125], [1.234, -0.5, nan], ['', '€', '%'])
    """
    wide = pc.match_substring_regex(text, _FULL_WIDTH)
    if mask(wide).any():
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    rows, part = extract(text, _DRESSED)
    units = np.full(len(text), "", object)
    units[rows] = pc.utf8_trim(_joined(part["before"], part["after"]), _SPACE).to_numpy(False)
    signs = _joined(part["lead"], part["sign"], part["tail"])
    negative = mask(pc.match_substring_regex(signs, rf"^(?:[{_MINUS}]|\(\))$"))
    signed = negative | mask(pc.is_in(signs, pa.array(["", "+"], TEXT)))
    # An exponent, where a division would not give the float that 0.123 gives.
    scale = pc.if_else(pc.equal(part["after"], "%"), "e-2", "").cast(TEXT)

    seconds, values = _read_clock(text), {}
    for mark, grammar in _GRAMMARS.items():
        digits = pc.replace_substring(part["digits"], "," if mark == "." else ".", "")
        digits = pc.replace_substring_regex(digits, f"['’{_SPACE}]", "")
        for old, new in ((",", "."), ("−", "-"), ("–", "-"), ("∞", "inf")):
            digits = pc.replace_substring(digits, old, new)
        digits = _joined(digits, scale)
        fits = signed & mask(pc.match_substring_regex(part["digits"], grammar.pattern))
        fits &= ~mask(pc.match_substring_regex(digits, "[a-zA-Z].*e-2$"))
        numbers = digits.filter(fits).cast(pa.float64()).to_numpy()
        values[mark] = seconds.copy()
        values[mark][rows[fits]] = np.where(negative[fits], -numbers, numbers)
    return values, units


def _read_clock(text: pa.Array) -> np.ndarray:
    """Times of day and spans of time, in seconds."""
    rows, part = extract(text, _CLOCK)
    values = np.full(len(text), np.nan)
    minutes = (floats(part["days"]) * 24 + hours(part)) * 60 + floats(part["minutes"])
    values[rows] = minutes * 60 + floats(part["seconds"])
    return values


def hours(part: dict[str, pa.Array]) -> np.ndarray:
    """The ``hours`` of a match, on the 24-hour clock if its ``half`` says AM or PM."""
    written = floats(part["hours"])
    am, pm = (mask(pc.starts_with(pc.ascii_lower(part["half"]), letter)) for letter in "ap")
    return np.where(am | pm, written % 12 + 12 * pm, written)


def extract(text: pa.Array, pattern: str) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """The rows that match a pattern, and its named groups in those rows."""
    # Matching alone is many times faster than capturing.
    rows = np.flatnonzero(mask(pc.match_substring_regex(text, pattern)))
    found = pc.extract_regex(text.take(rows), pattern)
    return rows, {field.name: found.field(field.name) for field in found.type}


def floats(digits: pa.Array) -> np.ndarray:
    """Captured digits as numbers, and 0 where there are none."""
    filled = pc.if_else(pc.equal(digits, ""), pa.scalar("0", TEXT), digits)
    return filled.cast(pa.float64()).to_numpy()


def _joined(*pieces: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, pa.scalar("", TEXT))
