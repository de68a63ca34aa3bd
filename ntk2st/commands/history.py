"""How much of a run's ``metrics.csv`` can be trusted."""

import csv
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class History:
    """The rows of ``metrics.csv`` as written, up to the first that is cut short or damaged."""

    columns: list[str]
    rows: list[dict[str, str]]

    @classmethod
    def read(cls, path: Path) -> Self:
        """A missing file, or one with no header, has no rows."""
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
        lines = csv.reader(text.split("\n")[:-1])  # A killed run may leave half a line.
        columns: list[str] = []
        rows: list[dict[str, str]] = []
        timed: set[int] = set()
        with suppress(csv.Error, KeyError, ValueError):
            columns = next(lines, [])
            for cells in lines:
                row = dict(zip(columns, cells, strict=True))
                numbers = {key: float(cell) for key, cell in row.items() if cell}
                step = int(row["step"])
                if row["time"] and step in timed:
                    break
                timed |= {step} if "time" in numbers else set()
                rows.append(row)
        return cls(columns, rows)

    @property
    def last_step(self) -> int:
        return max((int(row["step"]) for row in self.rows), default=0)

    def first_missing(self, step: int, periods: Collection[int], final: bool) -> int | None:
        """The first step up to ``step`` that should have a row and has none.

        Args:
            step: How far the run had come.
            periods: A row is due at every multiple of each.
            final: Whether the run ended there, since the last step always has a row.
        """
        due = {each for period in periods for each in range(0, step + 1, period)}
        due |= {step} if final else set()
        return min(due - {int(row["step"]) for row in self.rows}, default=None)
