"""One sample as it was stored, before its columns are matched and typed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ntk2st.errors import InputError
from ntk2st.tables.cells import as_text, is_usable, mask


def quote(text: str) -> str:
    """Users' text as it may stand in a one-line message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def listing(texts: Iterable[str], most: int = 6) -> str:
    """The first few of ``texts``, quoted."""
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quote, texts[:most])) + more


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as ``2 rows``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(eq=False)
class Sample:
    """The cells of one file or frame. Reading goes on by changing it in place.

    Attributes:
        name: The path or the argument, for messages.
        names: The header, or ``None`` if there is none. An unnamed column has ``""``.
        columns: The cells, in the types of `ntk2st.tables.cells`.
        lines: What messages call each row: its line or row in a file, or its place in a frame.
        unit: The word for those numbers.
        is_file: Whether remedies are spelled as flags rather than as keywords.
        separator: The character between cells in a text file, ``""`` in a sheet.
        categorical: The columns that a frame declares to be labels.
        notes: What was inferred or left out.
        features: The rows of an array of three or more dimensions.
    """

    name: str
    names: list[str] | None
    columns: list[pa.Array]
    lines: np.ndarray
    unit: str = "line"
    is_file: bool = True
    separator: str | None = None
    categorical: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)
    features: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def drop_rows(self, rows: Sequence[int] | np.ndarray) -> None:
        """Drop the rows at some positions, copying one column at a time."""
        kept = np.delete(np.arange(len(self)), rows)
        for index, cells in enumerate(self.columns):
            self.columns[index] = cells.take(kept)
        self.lines = self.lines[kept]

    def keep_columns(self, kept: list[int]) -> None:
        """Keep the columns at some positions, in that order."""
        self.columns = [self.columns[index] for index in kept]
        self.names = self.names and [self.names[index] for index in kept]

    def row(self, index: int) -> list[str]:
        """One row as stripped text."""
        return [_text(cells, index) for cells in self.columns]

    def where(self, row: int) -> str:
        """The place of a row."""
        return f"{self.name}, {self.unit} {self.lines[row]}"


@dataclass(frozen=True, eq=False)
class Column:
    """One sample's part of a column."""

    sample: Sample
    name: str
    cells: pa.Array

    def __post_init__(self) -> None:
        if not is_usable(self.cells):
            raise self.error(
                int(mask(self.cells.is_valid()).argmax()),
                "the cell holds a list or other compound value, not a number, date or label; "
                f"give each part its own column, {self.or_ignore}",
            )

    def text(self, row: int) -> str:
        """One cell as stripped text."""
        return _text(self.cells, row)

    def cell(self, row: int) -> str:
        """One cell, quoted for a message."""
        return quote(self.text(row))

    def error(self, row: int, cause: str) -> InputError:
        """An error that points at one cell."""
        return InputError(f"{self.sample.where(row)}, column {quote(self.name)}: {cause}")

    @property
    def or_ignore(self) -> str:
        """The remedy that every fault in a column has."""
        return f"or leave the column out with {ignoring(self.name, self.sample.is_file)}"


def _text(cells: pa.Array, row: int) -> str:
    return (as_text(cells.slice(row, 1))[0].as_py() or "").strip()


def ignoring(name: str, is_file: bool) -> str:
    """The option that leaves a column out."""
    return f"--ignore {quote(name)}" if is_file else f"ignore=[{quote(name)}]"
