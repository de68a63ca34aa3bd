"""Samples held in memory: pandas and polars frames, and arrays beside them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ntk2st.errors import InputError, check_choice
from ntk2st.tables.cells import from_arrow, from_numpy, from_values
from ntk2st.tables.conventions import Conventions
from ntk2st.tables.kinds import Kind, Values, type_columns
from ntk2st.tables.labels import fold_label, read_labels
from ntk2st.tables.limits import check_size
from ntk2st.tables.matching import column_name, positions
from ntk2st.tables.pooling import pool
from ntk2st.tables.sample import Column, Sample, counted, quote
from ntk2st.tables.table import Table


def is_frame(data: object) -> bool:
    """Whether ``data`` is a pandas or polars frame or series."""
    return isinstance(data, pd.DataFrame | pd.Series) or _is_polars(data)


def _is_polars(data: object) -> bool:
    return any(kind.__module__.partition(".")[0] == "polars" for kind in type(data).__mro__)


def join_frames(x: Any, y: Any, *, ignore: Iterable[object] = (), group: object = None) -> Table:
    """Match and type two data frames by the rules for files. Neither is changed.

    Args:
        x: A pandas or polars frame or series, or an array whose columns match by position.
        y: The second sample, likewise.
        ignore: Columns to leave out.
        group: A column whose value says which rows belong together.

    Returns:
        Every row of ``x``, then every row of ``y``.

    Raises:
        InputError: If the columns differ or one cannot be typed. Rows are counted from 0.

    Example:
        >>> x = pd.DataFrame({"size": [1, 2], "tree": ["Oak", "Oak"]})
        >>> y = pd.DataFrame({"TREE": ["oak", "elm"], "size": ["3", None]})
        >>> join_frames(x, y).frame
           size tree
        0   1.0  Oak
        1   2.0  Oak
        2   3.0  Oak
        3   NaN  elm
    """
    samples = [_sample("x", x), _sample("y", y)]
    if all(is_frame(each) and len(each.shape) == 1 for each in (x, y)):
        samples[1].names = None  # Two series are compared whatever they are called.
    return pool(samples, ignore=ignore, group=group)


def type_rows(frame: Any, like: Mapping[str, Kind | Sequence[str]]) -> pd.DataFrame:
    """Type new rows as the columns of an earlier table were typed.

    Args:
        frame: A frame with at least the columns of ``like``, or an array with just those.
        like: For each column ``"number"``, ``"date"``, ``"category"``, or the earlier labels.
            Given those, a label that is among them is spelled as it is there.

    Returns:
        The columns of ``like``, in its order and with the types of `Table.frame`.

    Raises:
        InputError: If a column is absent, or has a cell that is not of its kind.
    """
    sample = _sample("rows", frame)
    columns = dict(zip(like, _select(sample, list(like)), strict=True))
    typed: dict[str, Values] = {}
    kinds: dict[str, Kind] = {}
    for name, kind in like.items():
        if not isinstance(kind, str):
            typed[name] = _respell(columns[name], kind)
        elif kind == "category":
            typed[name] = read_labels([columns[name]], [])
        else:
            check_choice(f"like[{name!r}]", kind, ("number", "date", "category"))
            kinds[name] = "date" if kind == "date" else "number"
    conventions = Conventions({"number": None, "date": None}, [])
    values = type_columns([[columns[name]] for name in kinds], conventions, list(kinds.values()))
    typed.update(zip(kinds, values, strict=True))
    return pd.DataFrame({name: typed[name] for name in like}, index=pd.RangeIndex(len(sample)))


def _respell(column: Column, known: Sequence[str]) -> pd.Categorical:
    spellings = {fold_label(label): label for label in known}
    labels = read_labels([column], [], spellings)
    return labels.rename_categories([spellings.get(fold_label(c), c) for c in labels.categories])


def _select(sample: Sample, wanted: list[str]) -> list[Column]:
    names = sample.names or positions(len(sample.columns))
    picked = set(wanted) <= set(names) and wanted != positions(len(wanted))
    if names == positions(len(names)) and not picked:
        if len(names) != len(wanted):
            raise InputError(f"rows has {counted(len(names), 'column')}, not {len(wanted):,}")
        names = wanted
    exact = dict(zip(names, sample.columns, strict=True))
    folded = {fold_label(name): cells for name, cells in exact.items()}
    for name in wanted:
        if fold_label(name) not in folded:
            raise InputError(f"rows has no column {quote(name)}")
    return [Column(sample, name, exact.get(name, folded[fold_label(name)])) for name in wanted]


def _sample(argument: str, data: Any) -> Sample:
    if not is_frame(data):
        data = _from_array(argument, data)
    if not hasattr(data, "shape"):
        raise InputError(f"{argument} is a polars {type(data).__name__}; collect it first")
    if len(data.shape) == 1:
        data = data.to_frame(name=data.name if data.name not in (None, "") else "0")
    check_size(argument, *data.shape)

    names = list(map(column_name, data.columns))
    series = data.get_columns() if _is_polars(data) else [each for _, each in data.items()]
    columns = list(map(_from_polars if _is_polars(data) else _from_pandas, series))
    declared = [isinstance(each.dtype, pd.CategoricalDtype) for each in series]
    categorical = frozenset(name for name, flag in zip(names, declared, strict=True) if flag)
    rows = np.arange(data.shape[0])
    return Sample(argument, names, columns, rows, "row", is_file=False, categorical=categorical)


def _from_array(argument: str, data: Any) -> pd.DataFrame:
    try:
        if hasattr(data, "detach"):
            data = data.detach().cpu()
        array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    except (ValueError, TypeError) as error:
        raise InputError(f"{argument} is not a table: {quote(str(error))}") from None
    if array.ndim not in (1, 2):
        raise InputError(
            f"{argument} must be a data frame or an array of one or two dimensions, got "
            f"{type(data).__name__} of shape {array.shape}"
        )
    return pd.DataFrame(data if np.ma.isMaskedArray(data) else array)


def _from_polars(series: Any) -> pa.Array:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
        return from_values(series.to_list())
    return from_arrow(series.to_arrow())


def _from_pandas(series: pd.Series) -> pa.Array:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        return _from_pandas(pd.Series(dtype.categories)).take(pa.array(codes, mask=codes < 0))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return from_numpy(series.to_numpy())
    is_arrows = dtype.kind in "biufmM" or isinstance(dtype, pd.StringDtype)
    if is_arrows and not isinstance(dtype, pd.SparseDtype):
        return from_arrow(pa.array(series))
    return from_values(series.tolist())
