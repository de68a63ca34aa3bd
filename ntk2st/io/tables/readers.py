"""Read two files or folders, or one that a column splits, into a table."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ntk2st.errors import InputError, check_choice
from ntk2st.io.tables.binary import ARROW_SUFFIXES, measure_arrow, read_array, read_arrow
from ntk2st.io.tables.decoding import each_encoding, measure_texts, read_text
from ntk2st.io.tables.delimited import read_delimited
from ntk2st.io.tables.folders import list_tables, stack
from ntk2st.io.tables.limits import NoRows, check_size
from ntk2st.io.tables.outline import adopt_header, align
from ntk2st.io.tables.pooling import Choices, pool
from ntk2st.io.tables.records import read_records
from ntk2st.io.tables.sample import Sample
from ntk2st.io.tables.sheets import read_sheet
from ntk2st.io.tables.spellings import MARKS, ORDERS
from ntk2st.io.tables.table import Table
from ntk2st.storage import reading

_TEXT = tuple(s + gz for gz in ("", ".gz") for s in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson"))
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

SUFFIXES = (*_TEXT, *ARROW_SUFFIXES, ".npy", *_WORKBOOKS)


def read_table(
    x: str | os.PathLike[str],
    y: str | os.PathLike[str] | None = None,
    *,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    encoding: Sequence[str] = (),
    **choices: Any,
) -> Table:
    """Read two samples, each helping to settle what the other leaves open.

    Args:
        x: The first sample: a file with one of the `SUFFIXES`, or a folder of such files.
        y: The second sample, in any format, unless the column ``by`` splits ``x``.
        decimal: ``"."`` or ``","``, for columns in which ``1,234`` could be read either way.
        dates: ``"dmy"`` or ``"mdy"``, for columns in which ``01/02/2024`` could.
        sheet: The sheet to read from each workbook that has several.
        encoding: That of the text files: one for both samples, or one each.
        choices: What to do with the columns; see `Choices`.

    Raises:
        InputError: If a file is unreadable or ambiguous, or the columns differ.
    """
    chosen = Choices(**choices)
    if (y is None) == (chosen.by is None):
        raise InputError("give either two files, or one file and --by with the column to split it")
    check_choice("--decimal", MARKS[0] if decimal is None else decimal, MARKS)
    check_choice("--dates", ORDERS[0] if dates is None else dates, ORDERS)
    # Path.expanduser would raise on a file that is merely called ~data.csv.
    paths = [Path(os.path.expanduser(each)) for each in (x, y) if each is not None]  # noqa: PTH111
    sources = list(map(_Source, paths, reversed(paths)))
    if sheet is not None and not any(source.having(_WORKBOOKS) for source in sources):
        raise InputError(f"--sheet is for workbooks, and {paths[0]} is none")
    textual = [source for source in sources if source.having(_TEXT)]
    encodings = dict(zip(textual, each_encoding(encoding, len(textual)), strict=True))
    files = [source.read(sheet, encodings.get(source)) for source in sources]
    header = next((file.names for each in files for file in each if file.names), None)
    samples = [source.joined(files.pop(0), header) for source in sources]
    align(samples)
    return pool(samples, chosen, {"number": decimal, "date": dates})


class _Source:
    """The file or the folder of one sample, once it is known to be there and within the limits."""

    def __init__(self, path: Path, other: Path) -> None:
        self.path, self.paths, self.notes = path, [path], list[str]()
        with reading(path):
            if path.is_dir():
                self.paths = list_tables(path, SUFFIXES, other, self.notes)
                measure_arrow(str(path), self.having(ARROW_SUFFIXES))
                measure_texts(str(path), self.having(_TEXT))
            elif not path.exists():
                raise InputError(f"{path} does not exist")
            elif not self.having(SUFFIXES):
                known = ", ".join(each for each in SUFFIXES if not each.endswith(".gz"))
                raise InputError(f"{path} is of an unknown type; use one of {known}")
            elif path.is_file() and path.stat().st_size == 0:
                raise InputError(f"{path} is empty")

    def having(self, suffixes: tuple[str, ...]) -> list[Path]:
        return [path for path in self.paths if path.name.lower().endswith(suffixes)]

    def read(self, sheet: str | None, encoding: str | None) -> list[Sample]:
        if not self.path.is_dir():
            return [_read(self.path, sheet, encoding)]
        files, rows = [], 0
        for path in self.paths:
            with suppress(NoRows):
                files.append(file := _read(path, sheet, encoding))
                check_size(str(self.path), rows := rows + len(file), len(file.columns))
        return list(filter(len, files))

    def joined(self, files: list[Sample], header: list[str] | None) -> Sample:
        if not self.path.is_dir():
            return files[0]
        for file in files:
            adopt_header(file, header)
        return stack(self.path, files, self.notes)


def _read(path: Path, sheet: str | None, encoding: str | None) -> Sample:
    suffix = next(each for each in SUFFIXES if path.name.lower().endswith(each))
    with reading(path):
        if suffix in _WORKBOOKS:
            return read_sheet(path, sheet)
        if suffix not in _TEXT:
            return read_array(path) if suffix == ".npy" else read_arrow(path)
        reader, notes = read_records if "json" in suffix else read_delimited, list[str]()
        sample = reader(str(path), read_text(path, encoding, notes))
    sample.notes[:0] = notes
    return sample
