"""Numbers as people write them: decimal marks, thousands, signs, units and clock times."""

import re
from contextlib import suppress
from math import isnan, nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")
CLOCK = (
    r"(?P<hours>[0-9]{1,6}):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?"
    r"\s?(?P<half>[AaPp][Mm])?"
)

_GAPS = "'’ \u00a0\u2009\u202f"  # Stand between thousands under either mark.
_CURRENCIES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY"
# A letter needs a space before it, or codes such as 4g and 5m would be numbers.
_MEASURE = r"%|°[CF]?|(?<=\s)(?:[kmµ]?g|[kcmµ]?m|m?[slL]|h|min|lbs?|kWh|[kMG]B)"
_DRESSED = re.compile(
    rf"(?P<lead>[-+(]?)(?:(?P<before>{_MONEY})\s?)?(?P<sign>[-+(]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GAPS}]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"
    rf"(?:\s?(?P<after>{_MONEY}|{_MEASURE}))?(?P<tail>[-)]?)"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_SPAN = re.compile(rf"(?:(?P<days>-?[0-9]{{1,6}}) days?,? \+?)?{CLOCK}")
_GRAMMARS = {
    mark: re.compile(
        rf"^[-+]?(?:(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity)"
        rf"|[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}})+(?:[{mark}][0-9]*)?)$"
    )
    for mark, other in (MARKS, MARKS[::-1])
}
_TO_PYTHON = {".": str.maketrans("", "", "," + _GAPS), ",": str.maketrans(",", ".", "." + _GAPS)}


def read_number(cell: str) -> tuple[float, float, str]:
    """A stripped cell's value under each decimal mark, NaN where it has none, and its unit.

    Example:
        >>> read_number("1,234"), read_number("(0,5 EUR)"), read_number("12.5%")
        ((1234.0, 1.234, ''), (nan, -0.5, '€'), (0.125, nan, '%'))
    """
    if ":" in cell and (span := _SPAN.fullmatch(cell)):
        total = int(span["days"] or 0) * 86_400 + seconds(span)
        return total, total, ""
    found = _DRESSED.fullmatch(cell.replace("−", "-").replace("–", "-"))
    sign = found and _SIGNS.get(found["lead"] + found["sign"] + found["tail"])
    if not found or not sign:
        return nan, nan, ""
    digits, unit = found["digits"], found["before"] or found["after"] or ""
    values = [nan, nan]
    for index, mark in enumerate(MARKS):
        if _GRAMMARS[mark].match(digits):
            # An exponent, where dividing 12.3 by 100 would not give the float that 0.123 gives.
            with suppress(ValueError):
                values[index] = float(digits.translate(_TO_PYTHON[mark]) + "e-2" * (unit == "%"))
    return sign * values[0], sign * values[1], _CURRENCIES.get(unit, unit)


def is_numeral(cell: str) -> bool:
    """Whether a stripped cell spells a number under some decimal mark."""
    return not all(map(isnan, read_number(cell)[:2]))


def seconds(clock: re.Match[str]) -> float:
    """The seconds since midnight in a match of `CLOCK`."""
    hours = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"].lower() == "pm")
    return (hours * 60 + int(clock["minutes"])) * 60 + float(clock["seconds"] or 0)


def read_bare_numbers(text: pa.Array) -> dict[str, np.ndarray]:
    """Read a column quickly under each mark that fits all of it, or ``""`` if it has neither."""
    # Searching the characters as one string is many times faster than cell by cell.
    characters = text.drop_null().buffers()[2].to_pybytes()
    held = [mark for mark in MARKS if mark.encode() in characters]
    values = {}
    for mark in MARKS if held else [""]:
        with suppress(ValueError):
            _cast(text[:1000], mark, held)  # Failing on the whole column would be slow.
            values[mark] = _cast(text, mark, held)
    return values


def _cast(text: pa.Array, mark: str, held: list[str]) -> np.ndarray:
    for thousands in set(held) - {mark}:
        if pc.match_substring_regex(text, _GRAMMARS[mark].pattern).false_count:
            raise ValueError(f"{thousands} does not stand between thousands")
        text = pc.replace_substring(text, thousands, "")
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
