"""Formats that store their own types: Parquet and NumPy's .npy."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ntk2st.errors import InputError
from ntk2st.tables.cells import from_arrow, from_numpy
from ntk2st.tables.labels import tidy
from ntk2st.tables.limits import check_size
from ntk2st.tables.sample import Sample


def read_parquet(path: Path) -> Sample:
    """Read a Parquet file. The fields of a struct become columns with dotted names."""
    from pyarrow.parquet import ParquetFile

    name = str(path)
    with path.open("rb") as file:
        stored = ParquetFile(file)
        check_size(name, stored.metadata.num_rows, stored.metadata.num_columns)
        table = stored.read()
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    names, columns = list(map(tidy, table.column_names)), list(map(from_arrow, table.columns))
    return Sample(name, names, columns, np.arange(len(table)) + 1, "row")


def read_array(path: Path) -> Sample:
    """Read a ``.npy`` file: as a table, or with three or more dimensions as features."""
    name = str(path)
    try:
        # Mapped, so that its size is known before it is read. Nothing is ever unpickled.
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        cause = "holds Python objects" if "Python objects" in str(error) else "is not a valid .npy"
        raise InputError(f"{name} {cause}; save a numeric array with numpy.save") from None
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
        raise InputError(
            f"{sample.where(int(finite.argmin()))} has a value that is not a finite number, which "
            "an array of three or more dimensions may not; replace it or remove the row"
        )
    return sample
