"""A column as it was stored, in the few Arrow types that every format is brought to.

These are whole numbers, floats, `DATE` and `TEXT`. A column of lists or the like stays one, and is
refused only if it is compared.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
DATE = pa.timestamp("us")

_COMPOUND = (list, tuple, set, dict, bytes, complex, np.ndarray)
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def is_number(cells: pa.Array) -> bool:
    """Whether a column is stored as numbers."""
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def is_usable(cells: pa.Array) -> bool:
    """Whether each cell holds a single value."""
    return is_number(cells) or cells.type in (TEXT, DATE)


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as NumPy's, with null as false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def blank(cells: pa.Array) -> np.ndarray:
    """Which cells hold nothing, or only spaces."""
    if cells.type != TEXT:
        return mask(cells.is_null())
    return ~mask(pc.not_equal(pc.utf8_ltrim_whitespace(cells), ""))


def from_arrow(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Bring an Arrow column to one of the types above. Spans of time become seconds."""
    if isinstance(cells, pa.ChunkedArray):
        cells = (cells.cast(TEXT) if cells.type == pa.string() else cells).combine_chunks()
    kind, types = cells.type, pa.types
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), TEXT)
    if types.is_dictionary(kind):
        return from_arrow(cells.dictionary).take(cells.indices)
    if isinstance(kind, pa.BaseExtensionType) or types.is_decimal(kind):
        return from_values(list(cells.to_pandas()))
    if types.is_floating(kind):
        return from_numpy(cells.to_numpy(zero_copy_only=False))
    if types.is_timestamp(kind) or types.is_date(kind):
        return cells.cast(DATE, safe=False)
    if types.is_duration(kind):
        return from_numpy(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if not types.is_integer(kind):
        with suppress(pa.ArrowException):
            return cells.cast(TEXT)
    return cells


def from_numpy(values: np.ndarray) -> pa.Array:
    """A column of booleans or real numbers, of any width and byte order."""
    if values.dtype.kind == "f":
        return pa.array(values.astype("f4" if values.itemsize <= 4 else "f8"), from_pandas=True)
    return from_arrow(pa.array(values.astype(values.dtype.newbyteorder("="))))


def from_values(values: Sequence[object]) -> pa.Array:
    """Make a column of Python values. Unless all are numbers, they are read as text would be."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, _COMPOUND) for kind in kinds):
        return pa.array([[] if isinstance(value, _COMPOUND) else None for value in values])
    if kinds <= {int, float} or kinds == {str}:
        with suppress(OverflowError, pa.ArrowInvalid):  # Digits that only text can hold.
            return from_arrow(pa.array(values))
    return pa.array([None if pd.isna(value) else spell(value) for value in values], TEXT)


def spell(value: object) -> str:
    """A stored value as a text file would have it."""
    if isinstance(value, str):
        return value
    text = str(value).removesuffix(" 00:00:00") if hasattr(value, "year") else str(value)
    if isinstance(value, float | np.floating | Decimal) and _LIKE_THOUSANDS.fullmatch(text):
        return text + "0"  # A stored 1.234 must never be taken for 1234.
    return text.removesuffix(".0")


def as_text(cells: pa.Array) -> pa.Array:
    """A usable column as `TEXT`."""
    if cells.type == TEXT or pa.types.is_integer(cells.type):
        return cells.cast(TEXT)
    if cells.type == pa.float32():
        cells = cells.cast(TEXT).cast(pa.float64())
    coded = cells.dictionary_encode()
    return pa.array(map(spell, coded.dictionary.to_pylist()), TEXT).take(coded.indices)


def concatenate(pieces: list[pa.Array]) -> pa.Array:
    """Join stretches of a column whose types may differ."""
    filled = [piece for piece in pieces if piece.null_count < len(piece)] or pieces
    kinds = {piece.type for piece in filled if not is_usable(piece)} or {p.type for p in filled}
    if len(kinds) > 1:
        return pa.concat_arrays(list(map(as_text, pieces)))
    (kind,) = kinds
    return pa.concat_arrays([p if p.type == kind else pa.nulls(len(p), kind) for p in pieces])
