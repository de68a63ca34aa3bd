"""Excel and OpenDocument workbooks."""

import zipfile
from pathlib import Path

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ntk2st.errors import InputError
from ntk2st.tables.cells import from_values, spell
from ntk2st.tables.labels import fold_label
from ntk2st.tables.layout import Row, find_layout
from ntk2st.tables.limits import MIN_ROWS, check_bytes, check_size
from ntk2st.tables.sample import Sample, listing, quote
from ntk2st.tables.trimming import trim_rows


def read_sheet(path: Path, wanted: str | None) -> Sample:
    """Read the table on the sheet of that name, or else on the first that could hold one."""
    name, notes = str(path), list[str]()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_bytes(name, sum(member.file_size for member in archive.infolist()))
    try:
        # From the open file, so that its content says what it is rather than its suffix.
        with path.open("rb") as file:
            sheet = _choose(name, CalamineWorkbook.from_filelike(file), wanted, notes)
        check_size(name, sheet.height, sheet.width)
        grid = sheet.to_python(skip_empty_area=False)
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise InputError(f"{name} is damaged; save it again") from None
        raise

    rows = (Row(line, [spell(cell).strip() for cell in row]) for line, row in enumerate(grid, 1))
    layout = find_layout(name, rows)
    columns = [
        from_values([None if cell == "" else cell for cell in cells])
        for cells in zip(*grid[layout.start - 1 :], strict=True)
    ]
    lines = np.arange(layout.start, len(grid) + 1)
    notes += layout.notes
    sample = Sample(name, layout.names, columns, lines, "row", separator="", notes=notes)
    trim_rows(sample)
    return sample


def _choose(
    name: str, book: CalamineWorkbook, wanted: str | None, notes: list[str]
) -> CalamineSheet:
    if wanted is not None and len(book.sheet_names) > 1:
        for title in book.sheet_names:
            if fold_label(title) == fold_label(wanted):
                return book.get_sheet_by_name(title)
        raise InputError(
            f"{name} has no sheet {quote(wanted)}; give --sheet one of {listing(book.sheet_names)}"
        )
    titles = [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    for sheet in map(book.get_sheet_by_name, titles):
        if sheet.height > MIN_ROWS:
            break
    else:
        sheet = book.get_sheet_by_name(titles[0])
    if len(titles) > 1:
        notes.append(f"{name}: read the sheet {quote(sheet.name)}; --sheet names another.")
    return sheet
