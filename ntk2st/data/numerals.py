"""Numbers as people write them: decimal points or commas, and thousands separators."""

import re

import numpy as np

_SPACERS = "'’ \u00a0\u2009\u202f"  # Group thousands, whatever the decimal mark.
_THOUSANDS = {".": "," + _SPACERS, ",": "." + _SPACERS}


def _grammar(mark: str) -> re.Pattern[str]:
    """The finite numbers whose decimal mark is ``mark``."""
    plain = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}([{_THOUSANDS[mark]}])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?"
    return re.compile(rf"[-+−]?(?:{plain}|{grouped})", re.ASCII)


_GRAMMARS = {mark: _grammar(mark) for mark in ".,"}
_NOT_FINITE = re.compile(r"[-+−]?(?:nan|inf|infinity|∞)", re.IGNORECASE)
_MISSING = re.compile(r"|NA|<NA>|N/A|n/a|NULL|null|None|#N/A|#[A-Z/0]+[!?]")


def is_numeral(cell: str) -> bool:
    """Whether a cell spells a number in some convention, NaN and infinity included."""
    return any(pattern.fullmatch(cell) for pattern in (*_GRAMMARS.values(), _NOT_FINITE))


def is_missing(cell: str) -> bool:
    """Whether a cell is blank, or holds what a program writes in place of a value."""
    return _MISSING.fullmatch(cell) is not None


def decimal_marks(cells: np.ndarray) -> set[str]:
    """The decimal marks under which every cell of a column is a number.

    Args:
        cells: Stripped strings, ``(rows,)``.

    Returns:
        One mark if the column settles the matter, both if it does not, and none if
        it is not a column of numbers.

    Example:
        >>> decimal_marks(np.array(["1,234", "0,5"]))
        {','}
        >>> sorted(decimal_marks(np.array(["1,234", "5"])))
        [',', '.']
    """
    return {mark for mark, grammar in _GRAMMARS.items() if all(map(grammar.fullmatch, cells))}


def holding(cells: np.ndarray, character: str) -> np.ndarray:
    """Which of the ``cells`` contain ``character``, as a mask."""
    return np.strings.find(cells, character) >= 0


def to_floats(cells: np.ndarray, mark: str) -> np.ndarray:
    """Convert a column, given one of its :func:`decimal_marks`.

    Example:
        >>> to_floats(np.array(["1.234,5", "−2"]), ",").tolist()
        [1234.5, -2.0]
    """
    if mark == ".":
        try:
            return cells.astype(np.float64)
        except ValueError:
            pass  # Grouped thousands need the slower route.
    plain = str.maketrans(mark + "−", ".-", _THOUSANDS[mark])
    return np.array([float(cell.translate(plain)) for cell in cells])


def first_fault(cells: np.ndarray) -> tuple[int, str]:
    """Explain why a column has no :func:`decimal_marks`.

    Returns:
        The index of the first cell at fault, and the cause with its remedy.
    """
    fits = [
        [grammar.fullmatch(cell) is not None for cell in cells] for grammar in _GRAMMARS.values()
    ]
    row = max(fits, key=sum).index(False)
    cell = cells[row]
    shown = repr(cell if len(cell) <= 30 else cell[:30] + "...")
    if not cell:
        return row, "the cell is blank; fill it in or remove the row"
    if is_missing(cell) or _NOT_FINITE.fullmatch(cell):
        return row, f"{shown} is not a finite number; replace it or remove the row"
    if is_numeral(cell):
        return row, f"{shown} has another decimal mark than the rest of its column; use only one"
    return row, f"{shown} is not a number, and every column must be numeric"
