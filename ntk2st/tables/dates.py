"""Dates as people write them, read both day first and month first."""

import datetime as dt
import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ntk2st.tables.cells import DATE
from ntk2st.tables.numerals import CLOCK, seconds

ORDERS = ("dmy", "mdy")
NO_DATE = np.datetime64("NaT", "us")

_NEVER = int(NO_DATE.view(np.int64))
_EPOCH = dt.date(1970, 1, 1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?:{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_SPELLINGS = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"[12][0-9]{3}-[01][0-9]",
    rf"[0-9]{{1,2}}[-/][0-9]{{1,2}}[-/]{_YEAR}",
    r"[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4}",
    r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}",  # Stricter, or the version 1.2.10 would be a date.
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
    rf"[0-9]{{4}}[-/ ]{_NAME}[-/ ][0-9]{{1,2}}",
    rf"{_NAME}[-/ ][0-9]{{4}}",
)
_MOMENT = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{'|'.join(_SPELLINGS)})"
    rf"(?:(?:t|,? +){CLOCK} ?(?:z|utc|gmt)?(?:(?P<zone>[-+][01]?[0-9]):?(?P<past>[0-5][0-9])?)?)?"
)


def is_date(cell: str) -> bool:
    """Whether a stripped cell has the shape of a date."""
    return _MOMENT.fullmatch(cell.lower()) is not None


def read_dates(cells: list[str]) -> np.ndarray:
    """Stripped cells under each order, ``(2, cells)``: in UTC if they have a zone, NaT if no date.

    Example:
        >>> read_dates(["1/2/24 3:00 PM"]).astype("datetime64[h]").astype(str).tolist()
        [['2024-02-01T15'], ['2024-01-02T15']]
    """
    return np.array(list(map(_microseconds, cells))).view(NO_DATE.dtype).T


def _microseconds(cell: str) -> list[int]:
    found = _MOMENT.fullmatch(cell.lower())
    if not found:
        return [_NEVER, _NEVER]
    time = seconds(found) if found["hours"] else 0
    if zone := found["zone"]:
        time -= int(zone) * 3600 + int(zone[0] + (found["past"] or "0")) * 60
    days = (_days(found["day"], order) for order in ORDERS)
    return [_NEVER if day is None else day * 86_400_000_000 + round(time * 1e6) for day in days]


@lru_cache(maxsize=1 << 16)
def _days(text: str, order: str) -> int | None:
    numbers = re.findall("[0-9]+", text)
    named = [str(number) for number, name in enumerate(_MONTHS, 1) if name in text]
    if len(numbers[0]) == 4:
        year, month, day = [numbers[0], *named, *numbers[1:], "1"][:3]
    elif named:
        (day, year), month = numbers, named[0]
    else:
        day, month, year = numbers if order == "dmy" else (numbers[1], numbers[0], numbers[2])
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # As POSIX has it.
    try:
        return (dt.date(century + int(year), int(month), int(day)) - _EPOCH).days
    except ValueError:
        return None


def read_iso_dates(text: pa.Array) -> np.ndarray | None:
    """Read a column quickly if it is all in ISO 8601, either with zones or without."""
    for kind in (DATE, pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            text[:1000].cast(kind)  # Failing on the whole column would be slow.
            return text.cast(kind).to_numpy(zero_copy_only=False)
    return None


def from_serials(values: np.ndarray) -> np.ndarray | None:
    """Dates from a spreadsheet's counts of days, if all lie between 1927 and 2119."""
    if (values < 10_000).any() or (values > 80_000).any():
        return None
    since = np.round(values * 86_400_000).astype("timedelta64[ms]")
    return np.datetime64("1899-12-30", "us") + since
