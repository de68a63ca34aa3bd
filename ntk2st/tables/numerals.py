"""Numbers as people write them: decimal marks, thousands, signs, units, clock times and spans."""

import re
from contextlib import suppress
from math import isnan, nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")
SPAN = "seconds"  # The unit of clock times and spans.
CLOCK = (
    r"(?P<hours>[0-9]{1,6})[:.](?P<minutes>[0-5][0-9])"
    r"(?:[:.](?P<seconds>[0-5][0-9](?:[.,][0-9]+)?))?\s?(?P<half>[AaPp]\.?[Mm]\b\.?)?"
)

_GAPS = "'’ \u00a0\u2009\u202f"  # Stand between thousands under either mark.
_CURRENCIES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY"
# A letter needs a space before it, or codes such as 4g and 5m would be numbers.
_MEASURE = r"%|°[CF]?|(?<=\s)(?:[kmµ]?g|[kcmµ]?m|m?[slL]|h|min|lbs?|kWh|[kMG]B)"
_DRESSED, _PATTERNED = (
    re.compile(
        rf"(?P<lead>[-+(]?)(?:(?P<before>{before})\s*)?(?P<sign>[-+(]?)(?P<digits>"
        rf"(?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,{_GAPS}]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?|{other})"
        rf"(?:\s?(?P<after>{after}))?(?P<tail>[-)]?)"
    )
    for before, other, after in (
        (_MONEY, "(?i:inf|infinity)", f"{_MONEY}|{_MEASURE}"),
        (r"[^\d+(.,-]\D{0,30}?", "-", r"[^\d\s.,:)@_-].{0,30}?"),
    )
)
_NOTHING = re.compile(rf"({_MONEY})\s*-|-\s*({_MONEY})")  # How accountants write 0.
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_POWERS = {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9}
_CLOCKED = re.compile(rf"(?:(?P<days>-?[0-9]{{1,6}}) days?,? \+?)?(?P<minus>-)?{CLOCK}")
_AMOUNT = r"(\d+(?:\.\d+)?) ?(w(?:eek)?|d(?:ay)?|h(?:our|r)?|ms|m(?:in|inute)?|s(?:ec|econd)?)s?"
# Left to itself, pandas takes the metres of 5m and the month of P1M for minutes.
_SPAN = re.compile(rf"(?![-\d. ]+[mw]$|-?p[^t]*m)-?(?:p?t?{_AMOUNT},? ?)+")
_PANDAS_UNITS = {"w": "W", "d": "D", "m": "min"}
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
    if ":" in cell and (clock := _CLOCKED.fullmatch(cell)):
        total = int(clock["days"] or 0) * 86_400 + seconds(clock) * (-1 if clock["minus"] else 1)
        return total, total, SPAN
    cell = cell.replace("−", "-").replace("–", "-")
    if found := _DRESSED.fullmatch(cell):
        unit = found["before"] or found["after"] or ""
        return _by_mark(found, unit, -2 * (unit == "%"))
    return (
        read_number(f"{zero[1] or zero[2]}0")
        if (zero := _NOTHING.fullmatch(cell))
        else (nan, nan, "")
    )


def read_span(cell: str) -> tuple[float, float, str]:
    """As `read_number`, and also spans such as ``296 days``, ``PT1M30S`` and ``18.00.00``."""
    if re.fullmatch(r"([01]?\d|2[0-3])\.\d\d\.\d\d", cell):
        return read_number(cell.replace(".", ":"))
    if amounts := _SPAN.fullmatch(cell.lower()) and re.findall(_AMOUNT, cell.lower()):
        spelled = " ".join(
            n + (u if u == "ms" else _PANDAS_UNITS.get(u[0], u[0])) for n, u in amounts
        )
        with suppress(ValueError, OverflowError):
            total = pd.Timedelta("-" * (cell[0] == "-") + spelled) / pd.Timedelta(seconds=1)
            return total, total, SPAN
    return read_number(cell)


def read_patterned(cell: str) -> tuple[float, float, str]:
    """As `read_number`, with any text around the number as its unit, unless it spells a code.

    Example:
        >>> read_patterned("$5.1K"), read_patterned("12,5kg"), read_patterned("A12")
        ((5100.0, nan, '$'), (nan, 12.5, 'kg'), (nan, nan, ''))
    """
    if is_numeral(cell) or not (found := _PATTERNED.fullmatch(cell.replace("−", "-"))):
        return read_number(cell)
    before, digits, after = found["before"] or "", found["digits"], found["after"] or ""
    is_money = re.search(_MONEY, cell) or re.search(r"\d[.,]\d\d$", digits)
    glued = re.search(r"[^\W\d][-.]?$|#$", cell[: found.start("digits")])
    if re.match(r"0\d", digits) or (glued and not is_money):
        return nan, nan, ""
    size, _, rest = after.partition(" ")
    is_short = re.search(r"\d([kKM]|bn)\b|[.,]\d+B\b", cell) or re.search(_MONEY, cell)
    power = _POWERS.get(size.lower(), 0) if is_short else 0
    unit = f"{before} {rest if power else after}".strip().removesuffix(".")
    return _by_mark(found, unit.removesuffix("s") if len(unit) > 2 else unit, power)


def _by_mark(found: re.Match[str], unit: str, power: int) -> tuple[float, float, str]:
    sign = _SIGNS.get(found["lead"] + found["sign"] + found["tail"], nan)
    digits, values = "0" if found["digits"] == "-" else found["digits"], [nan, nan]
    for index, mark in enumerate(MARKS):
        if _GRAMMARS[mark].match(digits):
            # An exponent, where dividing 12.3 by 100 would not give the float that 0.123 gives.
            with suppress(ValueError):
                values[index] = float(
                    digits.translate(_TO_PYTHON[mark]) + f"e{power}" * bool(power)
                )
    return sign * values[0], sign * values[1], _CURRENCIES.get(unit, unit)


def is_numeral(cell: str) -> bool:
    """Whether a stripped cell spells a number under some decimal mark."""
    return not all(map(isnan, read_number(cell)[:2]))


def seconds(clock: re.Match[str]) -> float:
    """The seconds since midnight in a match of `CLOCK`."""
    hours = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"][0] in "Pp")
    return (hours * 60 + int(clock["minutes"])) * 60 + float(
        (clock["seconds"] or "0").replace(",", ".")
    )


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
