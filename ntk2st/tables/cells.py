"""A column as it was stored, in the few Arrow types that every format is brought to.

These are whole numbers, floats, `DATE`, `TEXT` and `MIXED`. Any other type is kept as it is, and
refused only if its column is compared.
"""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
DATE = pa.timestamp("us")
# A number stored among text is marked, since its point is a decimal point whatever the text uses.
MIXED = pa.struct({"text": TEXT, "is_number": pa.bool_()})

_COMPOUND = pa.list_(pa.null())  # Stands for Python values that no cell can hold.
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_number(cells: pa.Array) -> bool:
    """Whether a column is stored as numbers."""
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def is_usable(cells: pa.Array) -> bool:
    """Whether each cell holds a single value."""
    return is_number(cells) or cells.type in (TEXT, DATE, MIXED)


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as NumPy's, with null as false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def from_arrow(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Bring an Arrow column to one of the types above. Spans and times of day become seconds."""
    if isinstance(cells, pa.ChunkedArray):
        cells = (cells.cast(TEXT) if cells.type == pa.string() else cells).combine_chunks()
    kind, types = cells.type, pa.types
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), TEXT)
    if types.is_dictionary(kind):
        return from_arrow(cells.dictionary).take(cells.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return from_values(list(cells.to_pandas()))
    if types.is_floating(kind):
        values = cells.to_numpy(zero_copy_only=False)
        return pa.array(values.astype(np.promote_types(values.dtype, "f4")), from_pandas=True)
    if types.is_timestamp(kind) or types.is_date(kind):
        return cells.cast(DATE, safe=False)
    if types.is_time(kind) or types.is_duration(kind):
        ticks = cells.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return pc.divide(ticks.cast(pa.float64(), safe=False), float(_TICKS[kind.unit]))
    if types.is_decimal(kind):
        # Arrow's direct cast to float is not correctly rounded.
        return from_values(cells.to_pylist())
    if not types.is_integer(kind):
        with suppress(pa.ArrowException):
            return cells.cast(TEXT)
    return cells


def from_numpy(values: np.ndarray) -> pa.Array:
    """A column of booleans or real numbers, of any width and byte order."""
    dtype = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.dtype(float)
    return from_arrow(pa.array(values.astype(dtype, copy=False)))


def from_values(values: Sequence[object]) -> pa.Array:
    """Make a column of Python values, which may be of several types."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds not in ({str}, {float}, {int}, {bool}):
        values = list(map(_plain, values))
        kinds = set(map(type, values)) - {type(None)}
    if list in kinds:
        return pa.array([[] if value == [] else None for value in values], _COMPOUND)
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(OverflowError, pa.ArrowInvalid):  # Digits that only text can hold.
            return from_arrow(pa.array(values))
    text = pa.array([None if value is None else spell(value) for value in values], TEXT)
    return _mixed(text, np.array([type(value) in (int, float) for value in values], bool))


def _plain(value: object) -> object:
    """A value as ``None``, ``str``, ``int``, ``float`` or ``datetime``, or else ``[]``."""
    if value is None or type(value) in (str, int):
        return value
    if isinstance(value, float):
        return float(value) if value == value else None
    if isinstance(value, list | tuple | set | dict | bytes | complex | np.ndarray):
        return []
    if isinstance(value, Decimal):
        whole = value.is_finite() and value == value.to_integral_value()
        return None if value.is_nan() else int(value) if whole else float(value)
    if pd.isna(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, dt.timedelta | np.timedelta64):
        return pd.Timedelta(value) / pd.Timedelta(seconds=1)
    if isinstance(value, Real):
        return int(value) if isinstance(value, np.integer) else float(value)
    if isinstance(value, dt.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, pd.Period):
        value = value.start_time
    if isinstance(value, dt.date | np.datetime64):
        moment = pd.Timestamp(value)
        return (moment.tz_convert(None) if moment.tz else moment).to_pydatetime(warn=False)
    return str(value)


def spell(value: object) -> str:
    """A stored value as a text file would have it."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).removesuffix(" 00:00:00") if isinstance(value, dt.date) else str(value)


def as_text(cells: pa.Array) -> pa.Array:
    """A usable column as `TEXT`."""
    if cells.type == MIXED:
        return pc.struct_field(cells, "text")
    if cells.type == TEXT or pa.types.is_integer(cells.type):
        return cells.cast(TEXT)
    if cells.type == pa.float32():
        cells = cells.cast(TEXT).cast(pa.float64())
    coded = cells.dictionary_encode()
    return pa.array(map(spell, coded.dictionary.to_pylist()), TEXT).take(coded.indices)


def stored_numbers(cells: pa.Array) -> np.ndarray:
    """Which cells of a column were stored as numbers."""
    if cells.type == MIXED:
        return mask(pc.struct_field(cells, "is_number"))
    return mask(cells.is_valid()) & is_number(cells)


def _mixed(text: pa.Array, numbers: np.ndarray) -> pa.Array:
    if not numbers.any():
        return text
    arrays = [text, pa.array(numbers)]
    return pa.StructArray.from_arrays(arrays, fields=list(MIXED), mask=text.is_null())


def concatenate(pieces: list[pa.Array]) -> pa.Array:
    """Join stretches of a column whose types may differ."""
    filled = [piece for piece in pieces if piece.null_count < len(piece)] or pieces
    kinds = {piece.type for piece in filled if not is_usable(piece)} or {p.type for p in filled}
    if len(kinds) == 1:
        (kind,) = kinds
        return pa.concat_arrays([p if p.type == kind else pa.nulls(len(p), kind) for p in pieces])
    if all(map(is_number, filled)):
        with suppress(pa.ArrowInvalid):
            return pa.concat_arrays([piece.cast(pa.float64()) for piece in pieces])
    text = pa.concat_arrays(list(map(as_text, pieces)))
    return _mixed(text, np.concatenate(list(map(stored_numbers, pieces))))


def blank(cells: pa.Array) -> np.ndarray:
    """Which cells hold nothing, or only spaces."""
    if cells.type not in (TEXT, MIXED):
        return mask(cells.is_null())
    text = as_text(cells)
    return ~mask(pc.and_(pc.not_equal(text, ""), pc.invert(pc.utf8_is_space(text))))
