"""Read the two samples from files, each helping to settle what the other leaves open."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import TypeAlias

import numpy as np
import pandas as pd

from ntk2st.data.delimited import Grid, read_grid
from ntk2st.data.numerals import decimal_marks, first_fault, holding, to_floats
from ntk2st.errors import InputError

SUFFIXES = (".npy", ".csv", ".tsv", ".txt")

Sample: TypeAlias = pd.DataFrame | np.ndarray
_Marks = dict[str | int, set[str]]  # Each column's possible decimal marks, by name or position.


def read_pair(x: str | os.PathLike[str], y: str | os.PathLike[str]) -> tuple[Sample, Sample]:
    """Read two samples from ``.npy``, ``.csv``, ``.tsv`` or ``.txt`` files.

    They are read together because a column of ``1,234`` in one file may be explained
    only by a ``0,5`` in the other. Their columns are not matched or counted here.

    Args:
        x: Path of the first sample, with one row per observation.
        y: Path of the second sample.

    Returns:
        For each file, a float64 data frame if it has a header, a float64 array
        ``(rows, columns)`` if it has none, or the stored array if it is a ``.npy``.

    Raises:
        InputError: If a file is unreadable or ambiguous, or has a cell that is not a
            finite number. The message names the file, the line and the column.
    """
    contents = [_open(x), _open(y)]
    grids = [content for content in contents if isinstance(content, Grid)]
    numbered = len(grids) == 2 and all(map(_opens_with_column_numbers, grids))
    grids = [_drop_unnamed(_lift_column_numbers(grid, in_both=numbered)) for grid in grids]

    by_name = all(grid.names for grid in grids)
    marks = [_possible_marks(grid, by_name) for grid in grids]
    tables = map(_to_numbers, grids, marks, reversed(marks))
    first, second = (next(tables) if isinstance(c, Grid) else c for c in contents)
    return first, second


def _open(name: str | os.PathLike[str]) -> Grid | np.ndarray:
    # Path.expanduser would raise on a file that is merely called ~data.csv.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file in it")
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"{path} is of an unknown type; use one of {', '.join(SUFFIXES)}")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty")
        return _read_array(path) if path.suffix.lower() == ".npy" else read_grid(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; keep fewer rows") from None


def _read_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        cause = "holds Python objects" if "Object arrays" in str(error) else "is not a valid .npy"
        raise InputError(f"{path} {cause}; save a numeric array with numpy.save") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {array.dtype}, not real numbers")
    return array


def _opens_with_column_numbers(grid: Grid) -> bool:
    """Whether the first row reads ``0,1,2,...``, perhaps after a blank above an index."""
    first = grid.cells[0].tolist()
    numbers = first if first[0] else first[1:]
    counts = bool(numbers) and numbers == [str(i) for i in range(len(numbers))]
    return counts and grid.names is None and len(grid.cells) > 1


def _lift_column_numbers(grid: Grid, *, in_both: bool) -> Grid:
    """Make a header of the ``0,1,2,...`` that pandas writes, unless it may be data."""
    if not _opens_with_column_numbers(grid):
        return grid
    first, below = grid.cells[0].tolist(), grid.cells[1:]
    if first[0]:
        # Any one of these signs can be chance.
        signs = in_both + (len(first) >= 3) + (not np.strings.isdecimal(below).any())
        if signs == 1:
            raise InputError(
                f"{grid.path}, line {grid.lines[0]}: {','.join(first[:5])!r} could be a header "
                "or data; replace it with column names, or add names above it"
            )
        is_header = signs > 1
    else:
        is_header = _are_row_numbers(below[:, 0])
    return replace(grid, names=first, cells=below, lines=grid.lines[1:]) if is_header else grid


def _are_row_numbers(cells: np.ndarray) -> bool:
    """Whether a column could be an index, which filtering or shuffling leaves out of order."""
    return bool(np.strings.isdecimal(cells).all()) and len(set(cells)) == len(cells)


def _drop_unnamed(grid: Grid) -> Grid:
    """Drop empty columns and a leading index, and require distinct names of the rest."""
    kept: list[int] = []
    for column, cells in enumerate(grid.cells.T):
        name = grid.names[column] if grid.names else ""
        # pandas calls an index "Unnamed: 0" once it has been read and saved again.
        unnamed = re.fullmatch(r"(Unnamed: [\d.]+)?", name)
        if unnamed and (not any(cells) or (grid.names and not kept and _are_row_numbers(cells))):
            continue
        if grid.names and not name:
            raise InputError(f"{grid.path}: column {column + 1} has no name; name or remove it")
        kept.append(column)
    if not kept:
        raise InputError(f"{grid.path} has no columns of data")

    names = grid.names and [grid.names[column] for column in kept]
    for name, count in Counter(name.casefold() for name in names or []).items():
        if count > 1:
            raise InputError(f"{grid.path}: {count} columns are named {name!r}; rename them")
    return replace(grid, names=names, cells=grid.cells[:, kept])


def _possible_marks(grid: Grid, by_name: bool) -> _Marks:
    """The decimal marks that fit each column, which must hold only numbers."""
    marks: _Marks = {}
    for column, cells in enumerate(grid.cells.T):
        key = grid.names[column].casefold() if by_name and grid.names else column
        marks[key] = decimal_marks(cells)
        if not marks[key]:
            row, cause = first_fault(cells)
            if row == 0 and grid.names is None and "is not a number" in cause:
                cause += " (a header may not use numbers as names)"
            raise grid.error(row, column, cause)
    return marks


def _settled(marks: _Marks) -> set[str]:
    """The marks that some column of a file uses beyond doubt."""
    return set().union(*(possible for possible in marks.values() if len(possible) == 1))


def _to_numbers(grid: Grid, marks: _Marks, other: _Marks) -> Sample:
    """Convert a grid, given its own possible marks and those of the other file."""
    here = _settled(marks)
    if not here and grid.separator == "," and not holding(grid.cells, ",").any():
        here = {"."}  # An ordinary CSV file, whatever the other may be.
    if here and here.isdisjoint(_settled(other)):
        other = {}  # Written to another convention, so no guide to this one.
    there = _settled(other)

    values = np.empty(grid.cells.shape)
    for column, key in enumerate(marks):
        witnesses = [marks[key], other.get(key, set()), here, there]
        values[:, column] = to_floats(grid.cells[:, column], _choose_mark(grid, column, witnesses))
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise grid.error(row, column, f"{grid.cells[row, column]!r} is too large for float64")
    return pd.DataFrame(values, columns=grid.names) if grid.names else values


def _choose_mark(grid: Grid, column: int, witnesses: list[set[str]]) -> str:
    """A column's decimal mark: that of the first witness to name just one."""
    for marks in witnesses:
        if len(marks) == 1:
            return min(marks)
    cells = grid.cells[:, column]
    doubtful = holding(cells, ",")
    if grid.separator == ";":  # Elsewhere a point is a decimal point unless shown otherwise.
        doubtful |= holding(cells, ".")
    if not doubtful.any():
        return "."
    row = int(doubtful.argmax())
    whole, decimal = re.sub("[.,]", "", cells[row]), cells[row].replace(",", ".")
    raise grid.error(
        row,
        column,
        f"{cells[row]!r} could mean {whole} or {decimal}; remove the thousands separators, "
        f"or add a decimal to one value ({cells[row]}0)",
    )
