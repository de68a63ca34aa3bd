"""Check two in-memory samples at the door, and bring them into one form."""

from typing import Any

import numpy as np
from torch import Tensor

from ntk2st.data.samples import Samples
from ntk2st.errors import InputError

MIN_ROWS = 2  # One to train on and one to test.


def as_samples(x: Any, y: Any, names: tuple[str, str] = ("x", "y")) -> tuple[Samples, list[str]]:
    """Copy two samples into float64 rows with matching columns.

    Args:
        x: An array, tensor, list or data frame, one row an observation.
        y: Likewise. If both name their columns they are matched by name, else by position.
        names: What to call the two in an error.

    Returns:
        The samples, and a name for each entry of a flattened row.
    """
    x_rows, x_columns = _as_rows(x, names[0])
    y_rows, y_columns = _as_rows(y, names[1])
    if x_columns and y_columns:
        y_rows = y_rows[:, _match(x_columns, y_columns, names)]
    if x_rows.shape[1:] != y_rows.shape[1:]:
        x_width, y_width = ("x".join(map(str, rows.shape[1:])) for rows in (x_rows, y_rows))
        raise InputError(
            f"the samples have different widths: {names[0]} has {x_width} columns "
            f"and {names[1]} has {y_width}"
        )
    columns = x_columns or y_columns or [str(index) for index in range(x_rows[0].size)]
    return Samples.of(x_rows, y_rows), columns


def _as_rows(sample: Any, name: str) -> tuple[np.ndarray, list[str]]:
    """One sample as finite float64 rows ``(n, ...)``, and its column names if it has any."""
    columns = [str(column) for column in getattr(sample, "columns", ())]
    cells = _as_array(sample, name)
    if cells.ndim == 1:
        cells = cells[:, None]
    if len(cells) < MIN_ROWS:
        raise InputError(f"{name} has too few rows: {len(cells)}, where a test needs {MIN_ROWS}")
    if cells[0].size == 0:
        raise InputError(f"{name} has no columns")

    def place(row: int, column: int) -> str:
        label = repr(columns[column]) if columns else column
        return f"{name}, column {label}, row {row} (counting from 0)"

    flat = cells.reshape(len(cells), -1)
    if flat.dtype.kind not in "biuf":
        for (row, column), cell in np.ndenumerate(flat):
            if not _is_number(cell):
                raise InputError(f"{place(row, column)}: {str(cell)[:40]!r} is not a real number")
    flat = flat.astype(np.float64)
    if not np.isfinite(flat).all():
        row, column = np.argwhere(~np.isfinite(flat))[0]
        fault = "NaN" if np.isnan(flat[row, column]) else "inf"
        raise InputError(f"{place(row, column)} is {fault}; remove or fill such values")
    return flat.reshape(cells.shape), columns


def _as_array(sample: Any, name: str) -> np.ndarray:
    if isinstance(sample, Tensor):
        sample = sample.detach().cpu()
        sample = sample.double() if sample.is_floating_point() else sample
    elif np.ma.is_masked(sample):
        sample = sample.astype(float).filled(np.nan)
    try:
        cells = np.asarray(sample)
    except ValueError:
        raise InputError(f"the rows of {name} have different lengths") from None
    if cells.ndim == 0:
        kind = type(sample).__name__
        raise TypeError(f"{name} must be an array, tensor, list or data frame, got {kind}")
    return cells


def _is_number(cell: Any) -> bool:
    other = str | bytes | complex | np.complexfloating | np.datetime64 | np.timedelta64 | np.void
    return hasattr(cell, "__float__") and not isinstance(cell, other)


def _match(x_columns: list[str], y_columns: list[str], names: tuple[str, str]) -> list[int]:
    """Where each of x's columns is in y. Letter case counts only if it tells columns apart."""
    sides = (x_columns, y_columns)
    keys = [[column.casefold() for column in side] for side in sides]
    if any(len(set(side)) < len(side) for side in keys):
        keys = list(sides)
    places = [{key: index for index, key in enumerate(side)} for side in keys]
    for own, other in ((0, 1), (1, 0)):
        for index, (column, key) in enumerate(zip(sides[own], keys[own], strict=True)):
            if places[own][key] != index:
                raise InputError(f"{names[own]} has more than one column named {column!r}")
            if key not in places[other]:
                raise InputError(f"column {column!r} is in {names[own]} but not in {names[other]}")
    return [places[1][key] for key in keys[0]]
