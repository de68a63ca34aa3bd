"""Dates as people write them, read both day first and month first.

pandas takes nearly any text for a date, so it sees only what has the shape of one.
"""

import datetime as dt
import re
from contextlib import suppress
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ntk2st.tables.numerals import CLOCK, seconds

ORDERS = ("dmy", "mdy")
NO_DATE = np.datetime64("NaT", "us")

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NAME = rf"(?:{_MONTH})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_SHAPE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|[12]\d{3}-[01]\d"
    rf"|\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\. ?\d\d?\. ?\d{{4}}"
    r"|\d\d\.\d\d\.\d\d"  # Stricter, or the version 1.2.10 would be a date.
    rf"|{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}|{_NAME}[-/ ] ?{_DAY}(?:, ?|[-/ ]){_YEAR}"
    rf"|\d{{4}}[-/ ]{_NAME}[-/ ]\d\d?|{_NAME}[-/ ]\d{{4}}",
    re.ASCII,
)
_MOMENT = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>{_NAME} +\d\d?|{_SHAPE.pattern})"
    rf"(?:(?:[t:_]|,? +(?:at |- )?){CLOCK}"
    r" ?(?P<zone>[a-z]{1,5}|[a-z]+/[a-z_/-]+)??(?:(?P<ahead>[-+][01]?\d):?(?P<past>[0-5]\d)?)?"
    r"(?: \(?[a-z]{3,5}\)?| ?\[[\w/]+\])??(?P<year> \d{4})?)?",
    re.ASCII | re.IGNORECASE,
)
# Hours ahead of UTC. Other abbreviations, such as IST and CST, stand for several zones.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2}
_ZONES |= {"EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11, "EDT": -4, "EST": -5}
_ZONES |= {"CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_NEVER = int(NO_DATE.view(np.int64))


def is_date(cell: str) -> bool:
    """Whether a stripped cell has the shape of a date."""
    return bool((found := _MOMENT.fullmatch(cell)) and _SHAPE.fullmatch(_day(found)))


def read_date(cell: str) -> tuple[int, int, str]:
    """A stripped cell's microseconds since 1970 under each order, or NaT's, and its zone.

    The zone is ``"UTC"`` if the time was taken there, and otherwise as written.

    Example:
        >>> read_date("1/2/70 0:00 EST")
        (2696400000000, 104400000000, 'UTC')
    """
    if not (found := _MOMENT.fullmatch(cell)):
        return _NEVER, _NEVER, ""
    time, zone = seconds(found) if found["hours"] else 0, found["zone"] or ""
    days = [_midnight(_day(found), order) for order in ORDERS]
    times = [_NEVER if day is None else day + round(time * 1e6) for day in days]
    for index, local in enumerate(times):
        if local != _NEVER and (ahead := _ahead(found, local)) is not None:
            times[index], zone = local - round(ahead * 1e6), "UTC"
    return times[0], times[1], zone


def _day(found: re.Match[str]) -> str:
    return (found["day"] + (found["year"] or "")).lower()


def _ahead(found: re.Match[str], local: int) -> float | None:
    """The seconds by which a clock is ahead of UTC, if its zone is known."""
    if hours := found["ahead"]:
        return int(hours) * 3600 + int(hours[0] + (found["past"] or "0")) * 60
    if "/" in (zone := found["zone"] or ""):
        with suppress(KeyError, ValueError, OSError, OverflowError):
            clock = dt.datetime(1970, 1, 1) + dt.timedelta(microseconds=local)
            return (ZoneInfo(zone).utcoffset(clock) or dt.timedelta()).total_seconds()
    return _ZONES[zone.upper()] * 3600 if zone.upper() in _ZONES else None


@lru_cache(maxsize=1 << 16)
def _midnight(text: str, order: str) -> int | None:
    words = re.findall(rf"\d+|{_NAME}", text)
    if len(words[0]) != 4 or not words[0].isdecimal():
        *words, year = words
        if len(year) == 2:  # As POSIX has it. The century that pandas takes moves with today.
            year = ("19" if year >= "69" else "20") + year
        # The year is put first, since pandas would swap day and month where it saw fit.
        swapped = words[-1][0].isalpha() or (order == "dmy" and words[0].isdecimal())
        words = [year, *(words[::-1] if swapped else words)]
    with suppress(ValueError):
        if _SHAPE.fullmatch(text):
            day = pd.Timestamp("-".join(w[:3] if w[0].isalpha() else w.zfill(2) for w in words))
            return int(day.as_unit("us").asm8.view(np.int64))
    return None


def from_serials(values: np.ndarray) -> np.ndarray | None:
    """Dates from a spreadsheet's counts of days, if all lie between 1927 and 2119."""
    if (values < 10_000).any() or (values > 80_000).any():
        return None
    since = np.round(values * 86_400_000).astype("timedelta64[ms]")
    return np.datetime64("1899-12-30", "us") + since
