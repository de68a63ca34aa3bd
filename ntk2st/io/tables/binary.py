"""Parquet, Feather and NumPy files, whose size is known before they are read."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow.dataset import IpcFileFormat
from pyarrow.parquet import ParquetFile

from ntk2st.errors import InputError
from ntk2st.io.tables.frames import from_memory
from ntk2st.io.tables.limits import check_size
from ntk2st.io.tables.sample import Sample, from_numpy
from ntk2st.storage import reading

ARROW_SUFFIXES = (".parquet", ".feather", ".arrow")


def measure_arrow(name: str, paths: Sequence[Path]) -> None:
    """Refuse Parquet and Feather files that together are past a limit, by their metadata."""
    rows = cells = 0
    for path in paths:
        with reading(path), path.open("rb") as file:
            count, columns, listed = _shape(path, file)
        rows, cells = rows + count, cells + count * columns + listed
        check_size(name, rows, columns, cells)


def _shape(path: Path, file: BinaryIO) -> tuple[int, int, int]:
    """The rows, the columns, and the further values in lists, as far as they are declared."""
    if path.suffix.lower() == ".parquet":
        stored = ParquetFile(file).metadata
        groups = list(map(stored.row_group, range(stored.num_row_groups)))
        lists = [i for i, column in enumerate(stored.schema) if column.max_repetition_level]
        listed = sum(each.column(i).num_values - each.num_rows for each in groups for i in lists)
        return stored.num_rows, stored.num_columns, listed
    if not _has_footer(file):
        return 0, 0, 0
    fragment = IpcFileFormat().make_fragment(file)
    count, kinds = fragment.count_rows(), fragment.physical_schema.types
    return count, len(kinds), count * sum(getattr(kind, "list_size", 1) - 1 for kind in kinds)


def _has_footer(file: BinaryIO) -> bool:
    """Whether Arrow's batches were saved as a file, which is Feather, and not as a stream."""
    magic = file.read(6)
    file.seek(0)
    return magic == b"ARROW1"


def read_arrow(path: Path) -> Sample:
    """Read a Parquet, Feather or Arrow file."""
    measure_arrow(name := str(path), [path])
    with path.open("rb") as file:
        if path.suffix.lower() == ".parquet":
            # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
            table = ParquetFile(file, coerce_int96_timestamp_unit="us").read()
        elif _has_footer(file):
            table = pa.ipc.open_file(file).read_all()
        else:
            stream, batches, rows = pa.ipc.open_stream(file), [], 0
            for batch in stream:
                check_size(name, rows := rows + len(batch), batch.num_columns)
                batches.append(batch)
            table = pa.Table.from_batches(batches, stream.schema)
    return from_memory(name, table, is_file=True)


def read_array(path: Path) -> Sample:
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
