"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ntk2st.errors import InputError
from ntk2st.tables.cells import from_values, spell
from ntk2st.tables.labels import fold_label
from ntk2st.tables.layout import HEAD, Row, find_header
from ntk2st.tables.limits import MIN_ROWS, check_bytes, check_size
from ntk2st.tables.sample import Sample, listing, quote
from ntk2st.tables.trimming import trim_rows


def read_sheet(path: Path, wanted: str | None) -> Sample:
    """Read the table on the sheet of that name, or else on the first that could hold one."""
    name = str(path)
    try:
        grid, notes = _read_grid(path, wanted)
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise ValueError("the workbook is damaged") from None
        raise
    rows = (Row(line, [spell(cell).strip() for cell in row]) for line, row in enumerate(grid, 1))
    head = list(islice((row for row in rows if row.filled), HEAD))
    names, start, titles = find_header(name, head)
    if start >= len(head):
        raise InputError(f"{name} has no rows of data")

    first = head[start].line
    if names and sum(map(bool, names)) == 1:
        first = head[start - 1].line + 1  # An empty row here is a missing value.
    columns = [
        from_values([None if cell == "" else cell for cell in cells])
        for cells in zip(*grid[first - 1 :], strict=True)
    ]
    lines = np.arange(first, len(grid) + 1)
    sample = Sample(name, names, columns, lines, "row", separator="", notes=notes + titles)
    trim_rows(sample)
    return sample


def _read_grid(path: Path, wanted: str | None) -> tuple[list[list[Any]], list[str]]:
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_bytes(str(path), sum(member.file_size for member in archive.infolist()))
    # From the open file, so that its content says what it is rather than its suffix.
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    notes = []
    if wanted is not None and len(book.sheet_names) > 1:
        found = [name for name in book.sheet_names if fold_label(name) == fold_label(wanted)]
        if not found:
            raise InputError(
                f"{path} has no sheet {quote(wanted)}; give --sheet one of "
                f"{listing(book.sheet_names)}"
            )
        sheet = book.get_sheet_by_name(found[0])
    else:
        filled = list(_filled_sheets(book))
        if not filled:
            raise InputError(f"{path} is empty")
        sheet = next((each for each in filled if each.height > MIN_ROWS), filled[0])
        if len(filled) > 1 or (wanted and fold_label(wanted) != fold_label(sheet.name)):
            notes.append(f"{path}: read the sheet {quote(sheet.name)}; --sheet names another.")
    check_size(str(path), sheet.height, sheet.width)
    return sheet.to_python(skip_empty_area=False), notes


def _filled_sheets(book: Any) -> Iterator[Any]:
    """The visible sheets with cells, up to one beyond the first that could hold a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    found = False
    for each in book.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(each.name)
            if sheet.height:
                yield sheet
                if found:
                    return
                found = sheet.height > MIN_ROWS
