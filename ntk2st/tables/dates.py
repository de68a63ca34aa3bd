"""Dates as people write them, read both day first and month first."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.cells import mask
from ntk2st.tables.numerals import extract, floats, hours

ORDERS = ("dmy", "mdy")
NO_DATE = np.datetime64("NaT", "us")

_MONTH_NAMES = (
    "january januar janvier enero ene",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"
}

_NAME = rf"(?:{'|'.join(MONTHS)})\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_SPELLINGS = (
    r"[0-9]{4}[-/.年][0-9]{1,2}[-/.月][0-9]{1,2}日?",
    r"[12][0-9]{3}-[01][0-9]",
    rf"[0-9]{{1,2}}[-/][0-9]{{1,2}}[-/]{_YEAR}",
    r"[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4}",
    r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}",  # Stricter, or the version 1.2.10 would be a date.
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"[0-9]{{4}}[-/ ]{_NAME}[-/ ][0-9]{{1,2}}",
    rf"{_NAME}[-/ ][0-9]{{4}}",
)
_ZONES = {"est": -5, "edt": -4, "pst": -8, "pdt": -7, "cet": 1, "cest": 2}
_MOMENT = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{'|'.join(_SPELLINGS)})"
    r"(?:(?:t|,? +(?:at )?)(?P<hours>[01]?[0-9]|2[0-4]):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9])(?:[.,](?P<fraction>[0-9]{1,6})[0-9]*)?)?"
    rf"[ \u202f]?(?P<half>[ap]\.?m\.?)? ?(?:z|utc|gmt|(?P<zone>{'|'.join(_ZONES)}))?"
    r"(?:(?P<east>[-+])(?P<zone_hours>[01]?[0-9]):?(?P<zone_minutes>[0-5][0-9])?)?)?$"
).replace(r"\u202f", "\u202f")
_moment = re.compile(_MOMENT).match


def is_date(cell: str) -> bool:
    """Whether a stripped cell has the shape of a date."""
    return _moment(cell.lower()) is not None


def read_dates(text: pa.Array) -> dict[str, np.ndarray]:
    """Read stripped cells under each order of day and month, with any zone taken to UTC.

    Returns:
        The moments under each order, NaT where a cell is no date under it.

    Example:
        >>> dates = read_dates(pa.array(["1/2/24 3:00 PM", "13 Feb 2024"], pa.large_string()))
        >>> dates["mdy"].astype("datetime64[h]").astype(str).tolist()
        ['2024-01-02T15', '2024-02-13T00']
    """
    rows, part = extract(pc.utf8_lower(text), _MOMENT)
    offset = floats(part["zone_hours"]) * 60 + floats(part["zone_minutes"])
    offset[mask(pc.equal(part["east"], "-"))] *= -1
    for zone, ahead in _ZONES.items():
        offset[mask(pc.equal(part["zone"], zone))] += ahead * 60
    seconds = (hours(part) * 60 + floats(part["minutes"]) - offset) * 60 + floats(part["seconds"])
    time = seconds * 1e6 + floats(pc.utf8_rpad(part["fraction"], 6, "0"))

    days = part["day"].dictionary_encode()
    spelled, moments = days.dictionary.to_pylist(), {}
    for order in ORDERS:
        midnights = np.array([_day(day, order) for day in spelled], NO_DATE.dtype)
        moments[order] = np.full(len(text), NO_DATE)
        moments[order][rows] = midnights[days.indices.to_numpy()] + time.astype("timedelta64[us]")
    return moments


def _day(text: str, order: str) -> dt.date | None:
    numbers = re.findall("[0-9]+", text)
    named = [MONTHS[word] for word in re.findall(r"[^\W\d]+", text) if word in MONTHS]
    if len(numbers[0]) == 4:
        year, month, day = [numbers[0], *named, *numbers[1:], 1][:3]
    elif named:
        (day, year), month = numbers, named[0]
    else:
        day, month, year = numbers
        if order == "mdy":
            day, month = month, day
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # As POSIX has it.
    try:
        return dt.date(century + int(year), int(month), int(day))
    except ValueError:
        return None


def from_numbers(values: np.ndarray) -> np.ndarray | None:
    """Dates from a spreadsheet's day counts or from the likes of 20240131, if all are such."""
    known = ~np.isnan(values)
    numbers, moments = values[known], np.full(len(values), NO_DATE)
    if ((numbers >= 10_000) & (numbers < 80_000)).all():  # From 1927 to 2119.
        since = np.round(numbers * 86_400_000).astype("timedelta64[ms]")
        moments[known] = np.datetime64("1899-12-30") + since
    elif ((numbers >= 1e7) & (numbers < 1e8) & (numbers == np.floor(numbers))).all():
        distinct, codes = np.unique(numbers.astype(int), return_inverse=True)
        days = [_day(f"{n // 10_000}-{n // 100 % 100}-{n % 100}", "") for n in distinct]
        moments[known] = np.array(days, NO_DATE.dtype)[codes]
    return None if np.isnat(moments[known]).any() else moments
