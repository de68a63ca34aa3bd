"""Read two files, or one that a column splits, into a table."""

import os
from collections.abc import Iterable
from pathlib import Path

from ntk2st.errors import InputError, check_choice
from ntk2st.storage import reading
from ntk2st.tables.binary import read_array, read_parquet
from ntk2st.tables.dates import ORDERS
from ntk2st.tables.delimited import read_delimited
from ntk2st.tables.numerals import MARKS
from ntk2st.tables.pooling import pool
from ntk2st.tables.records import read_records
from ntk2st.tables.sample import Sample
from ntk2st.tables.sheets import read_sheet
from ntk2st.tables.table import Table
from ntk2st.tables.trimming import trim_blanks

_TEXT = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), read_records),
}
_READERS = {
    **_TEXT,
    **{f"{suffix}.gz": reader for suffix, reader in _TEXT.items()},
    ".parquet": read_parquet,
    ".npy": read_array,
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

SUFFIXES = (*_READERS, *_WORKBOOKS)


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
) -> Table:
    """Read two samples, each helping to settle what the other leaves open.

    Options name columns in any letter case.

    Args:
        x: The first sample's file, with one row per observation and one of the `SUFFIXES`.
        y: The second sample's file, in any format.
        by: In place of ``y``, a column of ``x`` whose two values split it.
        ignore: Columns to leave out, before any are matched or typed.
        group: A column whose value says which rows belong together.
        text: A column to keep verbatim, as labels.
        decimal: ``"."`` or ``","``, for columns in which ``1,234`` could be read either way.
        dates: ``"dmy"`` or ``"mdy"``, for columns in which ``01/02/2024`` could.
        sheet: The sheet to read from each workbook that has several.

    Returns:
        The pooled rows, with the columns in the order and spelling of ``x``.

    Raises:
        InputError: If a file is unreadable or ambiguous, or the columns differ. The message
            names the file, the line and the column.
    """
    if (y is None) == (by is None):
        raise InputError("give either two files, or one file and --by with the column to split it")
    if decimal is not None:
        check_choice("--decimal", decimal, MARKS)
    if dates is not None:
        check_choice("--dates", dates, ORDERS)
    # Path.expanduser would raise on a file that is merely called ~data.csv.
    paths = [Path(os.path.expanduser(each)) for each in (x, y) if each is not None]  # noqa: PTH111
    suffixes = list(map(_suffix, paths))
    if sheet is not None and not set(suffixes) & set(_WORKBOOKS):
        raise InputError(f"--sheet is for workbooks, and {paths[0]} is none")

    samples = [_read(path, suffix, sheet) for path, suffix in zip(paths, suffixes, strict=True)]
    return pool(samples, ignore=ignore, by=by, group=group, text=text, decimal=decimal, dates=dates)


def _suffix(path: Path) -> str:
    """The format of a file, once it is known to be there."""
    with reading(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file in it")
        if not path.exists():
            raise InputError(f"{path} does not exist")
        suffix = next((each for each in SUFFIXES if path.name.lower().endswith(each)), None)
        if suffix is None:
            known = ", ".join(each for each in SUFFIXES if not each.endswith(".gz"))
            raise InputError(f"{path} is of an unknown type; use one of {known}")
        if path.is_file() and path.stat().st_size == 0:
            raise InputError(f"{path} is empty")
    return suffix


def _read(path: Path, suffix: str, sheet: str | None) -> Sample:
    with reading(path):
        sample = read_sheet(path, sheet) if suffix in _WORKBOOKS else _READERS[suffix](path)
    trim_blanks(sample)
    return sample
