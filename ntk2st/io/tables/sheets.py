"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
from python_calamine import CalamineSheet, SheetTypeEnum, SheetVisibleEnum
from python_calamine import CalamineWorkbook as Book

from ntk2st.errors import InputError
from ntk2st.io.tables.labels import fold_label
from ntk2st.io.tables.limits import MIN_ROWS, check_size
from ntk2st.io.tables.outline import Row, find_outline, trim_rows
from ntk2st.io.tables.sample import Sample, blank, from_values, listing, quote, spell

_PLACE = re.compile(rb'(<(?:row|c) (?:[^>]* )?r=")([A-Z]*)(\d+)')
_EMPTY_ROWS = re.compile(rb'rows-repeated="\d{6,}(?="[^>]*>(<(?![^>]*value)[^>]*/>)*</table:t)')
_GAP = 100  # Longer runs of empty rows are cut to this in a sheet that is nearly all empty.


def read_sheet(path: Path, wanted: str | None) -> Sample:
    """Read the table on the sheet of that name, or else on the first that could hold one."""
    name, notes = str(path), list[str]()
    try:
        # From the content, so that it says what the file is rather than its suffix.
        sheet = _choose(name, Book.from_filelike(io.BytesIO(_compact(path))), wanted, notes)
        check_size(name, sheet.height, sheet.width)
        grid = sheet.to_python(skip_empty_area=False)
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise InputError(f"{name} is damaged; save it again") from None
        raise
    while grid and not any(spell(cell).strip() for cell in grid[-1]):
        grid.pop()

    rows = (Row(line, [spell(cell).strip() for cell in row]) for line, row in enumerate(grid, 1))
    names, start, *_ = find_outline(name, rows, notes)
    columns = [
        from_values([None if cell == "" else cell for cell in cells])
        for cells in zip(*grid[start - 1 :], strict=True)
    ]
    while names and not names[-1] and blank(columns[-1]).all():
        del names[-1], columns[-1]
    lines = np.arange(start, len(grid) + 1)
    sample = Sample(name, names, columns, lines, "row", separator="", notes=notes)
    trim_rows(sample)
    return sample


def _compact(path: Path) -> bytes:
    """The workbook with stray far cells moved in, as the library holds every cell before them."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(compact := io.BytesIO(), "w") as copy:
        check_size(str(path), 0, 0, text=sum(member.file_size for member in book.infolist()))
        for name in book.namelist():
            copy.writestr(name, _closed_gaps(book.read(name)))
    return compact.getvalue()


def _closed_gaps(xml: bytes) -> bytes:
    # The cells tell the size, which a sheet may not declare.
    if not (last := _PLACE.match(xml, max(xml.rfind(b"<c "), 0))):
        return _EMPTY_ROWS.sub(b'rows-repeated="%d' % _GAP, xml)  # OpenDocument counts them.
    letters = 1 + sum(bool(re.search(rb' r="[A-Z]{%d}' % n, xml)) for n in (2, 3))
    if int(last[3]) * 26**letters <= max(10**7, 26 * len(xml)):
        return xml
    pieces = _PLACE.split(xml)
    rows, which = np.unique(np.array(pieces[3::4]).astype(int), return_inverse=True)
    pieces[3::4] = np.diff(rows, prepend=0).clip(max=_GAP).cumsum()[which].astype(bytes)
    used = sorted({b"", *pieces[2::4]}, key=lambda letters: (len(letters), letters))
    free = (bytes(s) for n in range(4) for s in product(range(65, 91), repeat=n))  # A to Z.
    pieces[2::4] = map(dict(zip(used, free, strict=False)).__getitem__, pieces[2::4])
    return b"".join(pieces)


def _choose(name: str, book: Book, wanted: str | None, notes: list[str]) -> CalamineSheet:
    if wanted is not None and len(book.sheet_names) > 1:
        for title in book.sheet_names:
            if fold_label(title) == fold_label(wanted):
                return book.get_sheet_by_name(title)
        known = listing(book.sheet_names)
        raise InputError(f"{name} has no sheet {quote(wanted)}; give --sheet one of {known}")
    plain = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    titles = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == plain]
    tables = (sheet for sheet in map(book.get_sheet_by_name, titles) if sheet.height > MIN_ROWS)
    sheet = next(tables, None) or book.get_sheet_by_name(titles[0])
    if len(titles) > 1:
        notes.append(f"{name}: read the sheet {quote(sheet.name)}; --sheet names another.")
    return sheet
