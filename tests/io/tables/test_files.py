"""The same data gives the same table in every format."""

import datetime as dt
import gzip
import io
import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from ntk2st.errors import InputError
from ntk2st.io.tables import SUFFIXES, decoding, join_frames, limits, read_table
from tests.io.tables.helpers import assert_both, cells, save_book

CLEAN = "a,b\n1.5,-2\n3,4\n"
LABELS = ["oak", "Zürich", "a,b", "x;y|z", 'say "hi"', "# one", "two\nlines", "日本"]
COLUMNS = {
    "whole": st.integers(-(10**12), 10**12),
    # A workbook keeps 15 digits.
    "real": st.floats(-1e9, 1e9).map(lambda value: float(f"{value:.12g}")),
    "flag": st.booleans(),
    "label": st.sampled_from(LABELS),
    "moment": st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2100, 1, 1)).map(
        lambda moment: moment.replace(microsecond=0)
    ),
}


@st.composite
def records(draw):
    """Rows with blanks, apart from a column that keeps each row from being empty."""
    names = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, unique=True))
    row = {"size": st.just(0.25)} | {name: st.none() | COLUMNS[name] for name in names}
    rows = draw(st.lists(st.tuples(*row.values()), min_size=2, max_size=8))
    return [dict(zip(row, values, strict=True)) for values in rows]


def save_all(folder, rows):
    frame = pd.DataFrame(rows)
    frame.to_csv(folder / "x.csv")
    frame.to_csv(folder / "x.tsv.gz", sep="\t", index=False, na_rep="NULL", encoding="utf-16")
    frame.to_csv(folder / "x.txt", sep=";", decimal=",", index=False, date_format="%d.%m.%Y %X")
    frame.to_parquet(folder / "x.parquet")
    lines = (json.dumps(row, default=str) for row in rows)
    (folder / "x.jsonl").write_text("\n".join(lines), "utf-8")
    save_book(
        folder / "x.xlsx", data=[["Title"], [], list(frame), *(list(r.values()) for r in rows)]
    )
    return sorted(folder.glob("x.*"))


@pytest.mark.slow
@given(rows=records())
def test_round_trip(tmp_path_factory, rows):
    table = join_frames(pd.DataFrame(rows), pl.DataFrame(rows))
    assert_both(table, [list(row.values()) for row in rows], rows[0])
    paths = save_all(tmp_path_factory.mktemp("formats"), rows)
    for x, y in zip(paths, paths[1:] + paths[:1], strict=True):
        assert_frame_equal(read_table(x, y).frame, table.frame, check_exact=True)


def test_a_row_with_no_values_is_left_out_of_every_format(tmp_path):
    rows = [{"a": 0.5, "b": "oak"}, {"a": None, "b": None}, {"a": 1.5, "b": "elm"}]
    for path in save_all(tmp_path, rows):
        table = read_table(path, path)
        assert_both(table, [[0.5, "oak"], [1.5, "elm"]], "ab")
        assert any("left out 1 empty row" in note for note in table.notes)


def test_json_lines_may_nest_omit_and_mix(read):
    text = '{"a": {"b": 1.234}, "c": "x"}\n\n{"a": null, "c": 7}\n{"a": {"b": "n/a"}, "d": true}\n'
    table = read(text, suffix=".ndjson", decimal=",")
    assert_both(table, [[1.234, "x", None], [None, "7", None], [None, None, 1]], ["a.b", "c", "d"])
    assert table.lines.tolist() == [1, 3, 4] * 2


def test_a_json_column_may_change_type_far_into_the_file(read):
    text = '{"a": 1}\n' * 5000 + '{"a": 1.234, "b": "late"}\n'
    assert cells(read(text, suffix=".jsonl").frame[-2:]) == [[1, None], [1.234, "late"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": 2\n', "line 2: .* is not JSON"),
        ('[{"a": 1}]\n', "line 1: .* is not a JSON object"),
        ('{"a": 1}\n{"a": Infinity}\n', "line 2, column 'a': 'inf' is not a finite number"),
        ('{"a": 1}\n{"a": [1]}\n', "line 2, column 'a': the cell holds a list.*--ignore 'a'"),
    ],
)
def test_faulty_json_lines(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, suffix=".jsonl")


def test_the_sheet_is_the_first_with_a_table_or_the_one_named(tmp_path):
    path = save_book(
        tmp_path / "x.xlsx", Cover=[["Hi"]], Old=[["a"], [1], [2]], New=[["a"], [3], [4]]
    )
    table = read_table(path, path)
    assert_both(table, [[1], [2]], "a")
    assert "read the sheet 'Old'; --sheet" in table.notes[0]
    assert_both(read_table(path, path, sheet="new"), [[3], [4]], "a")
    with pytest.raises(InputError, match="no sheet 'Next'; give --sheet one of 'Cover', 'Old'"):
        read_table(path, path, sheet="Next")


def test_a_sheet_may_mix_stored_values_with_text(tmp_path):
    rows = [
        [None, "n", "day", "time", "code"],
        [None, 1.234, dt.date(2024, 1, 5), dt.time(0, 1), 1.125],
        [None, "2.5", "6 Jan 2024", "0:02", "b"],
        [None, "#DIV/0!", None, dt.timedelta(days=1), "c"],
    ]
    path = save_book(tmp_path / "x.xlsm", data=rows)
    text = "n,day,time,code\n1.234,2024-01-05,60,1.125\n2.5,2024-01-06,120,b\n,,86400,c"
    (tmp_path / "y.csv").write_text(text, "utf-8")
    days = pd.to_datetime(["2024-01-05", "2024-01-06"])
    expected = [[1.234, days[0], 60, "1.125"], [2.5, days[1], 120, "b"], [None, None, 86400, "c"]]
    assert_both(read_table(path, tmp_path / "y.csv"), expected, rows[0][1:])


@pytest.mark.parametrize("far", [0, 1_048_000])
def test_an_opendocument_sheet(tmp_path, far):
    rows = "".join(
        f'<table:table-row><table:table-cell office:value-type="float" office:value="{value}"/>'
        "</table:table-row>"
        for value in (1.5, 2)
    )
    rows += bool(far) * (
        f'<table:table-row table:number-rows-repeated="{far}"><table:table-cell/></table:table-row>'
        '<table:table-row><table:table-cell office:value-type="string"><text:p><text:s/></text:p>'
        "</table:table-cell></table:table-row>"
    )
    with zipfile.ZipFile(path := tmp_path / "x.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    assert_both(read_table(path, path), [[1.5], [2]], "0")


def test_parquet_loses_its_index_and_flattens_structs(tmp_path):
    frame = pd.DataFrame({"p": [{"x": 1}, {"x": 2}, {"x": 3}], "tags": [[1], [], []]}, [7, 0, 3])
    frame.to_parquet(path := tmp_path / "x.parquet")
    assert_both(read_table(path, path, ignore=["tags"]), [[1], [2], [3]], ["p.x"])


@pytest.mark.parametrize("dtype", ["f4", ">f8", "g"])
def test_an_array_takes_the_other_files_names_and_precision_hides_nothing(tmp_path, dtype):
    np.save(tmp_path / "x.npy", np.array([[0.1, np.nan], [3, 4]], dtype))
    (tmp_path / "y.csv").write_text("a,b\n0.1,\n3,4\n", "utf-8")
    assert_both(read_table(tmp_path / "x.npy", tmp_path / "y.csv"), [[0.1, None], [3, 4]], "ab")


def test_an_array_of_images_is_kept_as_features(tmp_path):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    np.save(path := tmp_path / "x.npy", images)
    table = read_table(path, path)
    np.testing.assert_array_equal(table.features, np.concatenate([images, images]), strict=True)
    assert (table.n_x, table.n_y) == (2, 2)
    (tmp_path / "y.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(InputError, match=r"shape \(3, 4\) in .* but \(2,\)"):
        read_table(path, tmp_path / "y.csv")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([{}], "holds Python objects"),
        (["a"], "not real numbers"),
        ([1j], "not real numbers"),
        ([], "no rows of data"),
        ([[1, 2], [3, np.inf]], "row 2, column '1': 'inf' is not a finite number"),
        ([[[1]], [[np.nan]]], "row 2 has a value that is not a finite number"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, array, message):
    np.save(path := tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=message):
        read_table(path, path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_is_refused_by_name(read, suffix):
    with pytest.raises(InputError, match=f"x{suffix}"):
        read(np.random.default_rng(0).bytes(500), suffix=suffix)


@pytest.mark.parametrize("name", ["~größe [1], ${x}.CSV", "a*?#%20'b.parquet", "-日本.xlsx"])
def test_odd_paths(tmp_path, monkeypatch, name):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    save_all(tmp_path, [{"a": 1}, {"a": 2}])
    (tmp_path / f"x.{name.rpartition('.')[2].lower()}").rename(name)
    assert_both(read_table(f"~/{name}", name), [[1], [2]], "a")


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.csv", "does not exist"), (".", "is a folder"), ("x.doc", "unknown type")],
)
def test_unusable_paths_are_refused(tmp_path, name, message):
    (tmp_path / "x.doc").write_text(CLEAN, "utf-8")
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, tmp_path / name)


@pytest.mark.parametrize("limit", ["ROWS", "COLUMNS", "CELLS"])
def test_every_format_is_refused_past_a_limit(tmp_path, monkeypatch, limit):
    np.save(tmp_path / "x.npy", np.ones((5, 5)))
    paths = save_all(tmp_path, [dict.fromkeys("abcde", 0.5)] * 5)
    monkeypatch.setattr(limits, f"MAX_{limit}", 4)
    for path in paths:
        with pytest.raises(InputError, match=f"{limit.lower()} or more, over the limit of 4"):
            read_table(path, path)


def test_the_limit_on_text_counts_it_unpacked(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match=r"over the limit .* save it as Parquet"):
        read(gzip.compress(CLEAN.encode() * 100), suffix=".csv.gz")


def test_a_gzip_is_measured_before_it_is_held(read, monkeypatch, tmp_path):
    packed = gzip.compress(b"a,b\n" + b'"1",2\n' * 5000)
    assert read(packed, suffix=".csv.gz").n_x == 5000
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="rows or more, over the limit"):
        decoding.read_text(tmp_path / "x.csv.gz", None, [])
    monkeypatch.setattr(decoding, "_LONG", 1000)
    with pytest.raises(InputError, match="unpack it first"):
        read(gzip.compress(b"a,b\n" + b"0" * 200_000), suffix=".csv.gz")


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("place", ["Z1048576", "XFD1048576"])
def test_a_stray_far_cell_in_a_workbook_is_passed_over(tmp_path, place, declared):
    book = openpyxl.load_workbook(save_book(tmp_path / "x.xlsx", data=[["a"], [1], [None], [2]]))
    book.active[place] = " "
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path := tmp_path / "y.xlsx", "w") as new:
        for name in old.namelist():
            xml = old.read(name)
            new.writestr(name, xml if declared else re.sub(rb"<dimension [^>]*>", b"", xml))
    table = read_table(path, tmp_path / "x.xlsx")
    assert_both(table, [[1], [None], [2]], "a")
    assert table.lines.tolist() == [2, 3, 4] * 2


def test_a_format_that_keeps_fewer_digits_adds_no_levels(tmp_path):
    frame = pd.DataFrame({"v": [100 / 7, 1 / 3, 0.1 + 0.2] * 2})
    frame.to_csv(tmp_path / "x.csv", index=False)
    frame.to_excel(tmp_path / "y.xlsx", index=False)
    frame.to_json(tmp_path / "y.jsonl", orient="records", lines=True)
    for other in ("y.xlsx", "y.jsonl"):
        assert read_table(tmp_path / "x.csv", tmp_path / other).frame["v"].nunique() == 3
