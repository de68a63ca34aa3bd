import openpyxl
import pandas as pd


def cells(values):
    """A column or a table as Python values, with ``None`` for each missing one."""
    return values.astype(object).where(pd.notna(values), None).to_numpy().tolist()


def assert_both(table, rows, names):
    """Both samples have these rows under these names."""
    assert list(table.frame) == list(names)
    assert cells(table.frame) == rows + rows
    assert table.n_x == len(rows)


def save_book(path, **sheets):
    """Write a workbook, each sheet from a list of rows."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path
