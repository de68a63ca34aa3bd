"""Read two files, or one that a column splits, into a table."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from ntk2st.errors import InputError, check_choice
from ntk2st.io.tables.decoding import each_encoding, read_text
from ntk2st.io.tables.delimited import read_delimited
from ntk2st.io.tables.frames import from_memory
from ntk2st.io.tables.labels import tidy
from ntk2st.io.tables.limits import check_size
from ntk2st.io.tables.outline import align
from ntk2st.io.tables.pooling import pool
from ntk2st.io.tables.sample import Sample, as_text, from_numpy, from_values, is_usable, quote
from ntk2st.io.tables.sheets import read_sheet
from ntk2st.io.tables.spellings import MARKS, ORDERS
from ntk2st.io.tables.table import Table
from ntk2st.storage import reading

_TEXT = tuple(s + gz for gz in ("", ".gz") for s in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson"))
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_CHUNK = 5_000  # Records held as Python objects, which take many times Arrow's memory.

SUFFIXES = (*_TEXT, ".parquet", ".npy", *_WORKBOOKS)


def read_table(
    x: str | os.PathLike[str],
    y: str | os.PathLike[str] | None = None,
    *,
    by: str | None = None,
    ignore: Iterable[str] = (),
    group: str | None = None,
    text: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    encoding: Sequence[str] = (),
) -> Table:
    """Read two samples, each helping to settle what the other leaves open.

    Args:
        x: The first sample's file, with one row per observation and one of the `SUFFIXES`.
        y: The second sample's file, in any format.
        by: In place of ``y``, a column of ``x`` whose two values split it.
        ignore: Columns to leave out. Options name columns in any letter case.
        group: A column whose value says which rows belong together.
        text: A column to keep verbatim, as labels.
        decimal: ``"."`` or ``","``, for columns in which ``1,234`` could be read either way.
        dates: ``"dmy"`` or ``"mdy"``, for columns in which ``01/02/2024`` could.
        sheet: The sheet to read from each workbook that has several.
        encoding: That of the text files: one for both, or one each.

    Raises:
        InputError: If a file is unreadable or ambiguous, or the columns differ.
    """
    if (y is None) == (by is None):
        raise InputError("give either two files, or one file and --by with the column to split it")
    check_choice("--decimal", MARKS[0] if decimal is None else decimal, MARKS)
    check_choice("--dates", ORDERS[0] if dates is None else dates, ORDERS)
    # Path.expanduser would raise on a file that is merely called ~data.csv.
    paths = [Path(os.path.expanduser(each)) for each in (x, y) if each is not None]  # noqa: PTH111
    suffixes = list(map(_suffix, paths))
    if sheet is not None and not set(suffixes) & set(_WORKBOOKS):
        raise InputError(f"--sheet is for workbooks, and {paths[0]} is none")
    encodings = iter(each_encoding(encoding, sum(suffix in _TEXT for suffix in suffixes)))
    samples = [_read(*each, sheet, encodings) for each in zip(paths, suffixes, strict=True)]
    align(samples)
    return pool(samples, ignore, {"number": decimal, "date": dates}, by=by, group=group, text=text)


def _suffix(path: Path) -> str:
    """The format of a file, once it is known to be there."""
    with reading(path):
        if path.is_dir() or not path.exists():
            fault = "is a folder; name a file in it" if path.is_dir() else "does not exist"
            raise InputError(f"{path} {fault}")
        suffix = next((each for each in SUFFIXES if path.name.lower().endswith(each)), None)
        if suffix is None:
            known = ", ".join(each for each in SUFFIXES if not each.endswith(".gz"))
            raise InputError(f"{path} is of an unknown type; use one of {known}")
        if path.is_file() and path.stat().st_size == 0:
            raise InputError(f"{path} is empty")
    return suffix


def _read(path: Path, suffix: str, sheet: str | None, encodings: Iterator[str | None]) -> Sample:
    with reading(path):
        if suffix in _WORKBOOKS:
            return read_sheet(path, sheet)
        if suffix not in _TEXT:
            return _read_array(path) if suffix == ".npy" else _read_parquet(path)
        reader, notes = _read_records if "json" in suffix else read_delimited, list[str]()
        sample = reader(str(path), read_text(path, next(encodings), notes))
    sample.notes[:0] = notes
    return sample


def _read_parquet(path: Path) -> Sample:
    with path.open("rb") as file:
        # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
        stored = ParquetFile(file, coerce_int96_timestamp_unit="us")
        check_size(str(path), stored.metadata.num_rows, stored.metadata.num_columns)
        return from_memory(str(path), stored.read(), is_file=True)


def _read_array(path: Path) -> Sample:
    """Read a ``.npy`` file: as a table, or with three or more dimensions as features."""
    name = str(path)
    try:
        # Mapped, so that its size is known before it is read. Nothing is ever unpickled.
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        cause = "holds Python objects" if "Python objects" in str(error) else "is not a valid .npy"
        raise InputError(f"{name} {cause}; save a numeric array with numpy.save") from None
    if array.dtype.names:
        return from_memory(name, array, is_file=True)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {array.dtype}, not real numbers")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} has no rows of data: its shape is {array.shape}")
    check_size(name, len(array), array.shape[1] if array.ndim == 2 else 1, array.size)

    sample = Sample(name, None, [], np.arange(len(array)) + 1, "row")
    if array.ndim <= 2:
        sample.columns = list(map(from_numpy, np.array(array.reshape(len(array), -1).T, order="C")))
        return sample
    sample.features = np.array(array, dtype=array.dtype.newbyteorder("="))
    finite = np.isfinite(sample.features).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        where = sample.where(int(finite.argmin()))
        raise InputError(f"{where} has a value that is not a finite number; replace or remove it")
    return sample


def _read_records(name: str, data: bytes) -> Sample:
    """Read JSON Lines. Nested keys are joined with dots, and an absent key is missing."""
    records, lines = _records(name, data), list[int]()
    # Only the cells that are there, so that a file with ever new keys is refused at little cost.
    pieces: dict[str, list[tuple[np.ndarray, pa.Array]]] = defaultdict(list)
    while chunk := list(islice(records, _CHUNK)):
        shapes, found = defaultdict(list), defaultdict[str, dict[int, Any]](dict)
        for row, (_, record) in enumerate(chunk, len(lines)):
            shapes[tuple(record)].append(row)
        for keys, rows in shapes.items():  # Records with the same keys are transposed at once.
            values = zip(*(chunk[row - len(lines)][1].values() for row in rows), strict=True)
            for key, column in zip(keys, values, strict=True):
                found[key].update(zip(rows, column, strict=True))
        lines += [number for number, _ in chunk]
        check_size(name, len(lines), len(pieces.keys() | found.keys()))
        for key, cells in found.items():
            pieces[key].append((np.fromiter(cells, np.int32), from_values(list(cells.values()))))
    if not pieces:
        raise InputError(f"{name} has no rows of data")

    columns = {key: _scatter(pieces.pop(key), len(lines)) for key in list(pieces)}
    # An object that is null in some rows leaves its own key beside those of its parts.
    parents = {key[:i] for key in columns for i, letter in enumerate(key) if letter == "."}
    kept = [k for k, c in columns.items() if k not in parents or c.null_count < len(c)]
    return Sample(name, list(map(tidy, kept)), [columns[key] for key in kept], np.array(lines))


def _scatter(pieces: list[tuple[np.ndarray, pa.Array]], count: int) -> pa.Array:
    """A column of ``count`` rows from the rows and cells of stretches whose types may differ."""
    pieces = [each for each in pieces if each[1].null_count < len(each[1])] or pieces
    rows, cells = zip(*([each for each in pieces if not is_usable(each[1])] or pieces), strict=True)
    alike = len({each.type for each in cells}) == 1
    joined = pa.concat_arrays(cells if alike else list(map(as_text, cells)))
    places = np.full(count, -1)
    places[np.concatenate(rows)] = np.arange(len(joined))
    return joined.take(pa.array(places, mask=places < 0))


def _records(name: str, data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(map(bytes.decode, io.BytesIO(data)), 1):
        if line.isspace() or line.startswith(("//", "#", "```")):
            continue
        try:
            record, cause = json.loads(line), "is not a JSON object"
        except json.JSONDecodeError as error:
            record, cause = None, f"is not JSON ({error.msg}, at character {error.pos + 1})"
        if not isinstance(record, dict):
            remedy = "write one whole object on each line, with no array around them"
            raise InputError(f"{name}, line {number}: {quote(line.strip())} {cause}; {remedy}")
        yield number, dict(_flat(record, "")) if line.count("{") > 1 else record


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + key
        yield from _flat(value, f"{name}.") if isinstance(value, dict) else [(name, value)]
