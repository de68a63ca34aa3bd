"""Settle a column's decimal mark, or its order of day and month, from all the evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ntk2st.errors import InputError
from ntk2st.tables.readings import Reading
from ntk2st.tables.sample import Sample, quote


@dataclass
class Conventions:
    """What the user has said, and what each sample's columns show beyond doubt.

    Attributes:
        given: The convention to take where a column allows both, for ``number`` and ``date``.
        notes: Gains a sentence where a guess could surprise.
    """

    given: dict[str, str | None]
    notes: list[str]
    _shown: dict[tuple[Sample, str], set[str]] = field(default_factory=dict)

    def observe(self, reading: Reading) -> None:
        """Count a column as evidence for the others of its sample."""
        key = reading.column.sample, reading.kind
        self._shown.setdefault(key, set()).update(_settled([reading]))

    def values(self, reading: Reading, column: Sequence[Reading]) -> np.ndarray:
        """The values of ``reading``, which is one sample's part of ``column``."""
        possible = reading.conventions
        if not possible:
            raise _inconsistent(reading)
        if len(possible) == 1:
            return reading.values[possible[0]]
        return reading.values[self.given[reading.kind] or self._infer(reading, column)]

    def _infer(self, reading: Reading, column: Sequence[Reading]) -> str:
        sample, kind = reading.column.sample, reading.kind
        first, second = reading.values.values()
        row = int(((first != second) & reading.known).argmax())
        cell = reading.column.text(row)
        others = [other for other in column if other is not reading and other.kind == kind]

        has_point = "," not in cell if kind == "number" else "." in cell[:3]
        if kind == "date" and has_point:
            return "dmy"  # No country writes month.day.year.
        if len(here := self._shown[sample, kind]) == 1:
            return min(here)
        if kind == "number" and has_point and sample.separator in (",", None):
            return "."
        there = {each for other in others for each in self._shown[other.column.sample, kind]}
        for shown in (_settled(others), there):
            if len(shown) == 1:
                self.notes.append(
                    f"In column {quote(reading.column.name)} of {sample.name}, {quote(cell)} was "
                    f"read as {_show(reading.values[min(shown)][row])}, after the other sample."
                )
                return min(shown)
        if kind == "number" and has_point and sample.separator != ";":
            return "."
        remedy = {
            ("number", True): "say which with --decimal . or --decimal ,",
            ("number", False): "convert the column to numbers first",
            ("date", True): "say which with --dates dmy or --dates mdy",
            ("date", False): "convert the column with pandas.to_datetime first",
        }[kind, sample.is_file]
        meanings = f"{_show(first[row])} or {_show(second[row])}"
        raise reading.column.error(row, f"{quote(cell)} could mean {meanings}; {remedy}")


def _settled(readings: Iterable[Reading]) -> set[str]:
    return {each[0] for reading in readings if len(each := reading.conventions) == 1} - {""}


def _show(value: np.generic) -> str:
    return str(value)[:10] if isinstance(value, np.datetime64) else f"{value:.15g}"


def _inconsistent(reading: Reading) -> InputError:
    unread = min(
        (np.isnan(values) & reading.known for values in reading.values.values()), key=np.sum
    )
    row, column = int(unread.argmax()), reading.column
    what = "decimal mark" if reading.kind == "number" else "order of day and month"
    return column.error(
        row,
        f"{column.cell(row)} has another {what} than the rest of its column; use only one, "
        f"{column.or_ignore}",
    )
