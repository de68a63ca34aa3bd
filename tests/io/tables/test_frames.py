"""Data frames follow the rules for files."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from pandas.testing import assert_frame_equal

from ntk2st.errors import InputError
from ntk2st.io.tables import is_frame, join_frames, type_rows
from tests.io.tables.helpers import assert_both, cells

NOON = pd.Timestamp("2024-01-05 12:00")

STORED = {
    "nullable": (pd.array([1, None], "Int8"), 1),
    "boolean": (pd.array([True, None], "boolean"), 1),
    "half": (np.array([1.5, np.nan], "f2"), 1.5),
    "sparse": (pd.arrays.SparseArray([1.5, np.nan]), 1.5),
    "decimal": ([Decimal("1.234"), None], 1.234),
    "huge": ([10**30, None], 1e30),
    "numpy objects": (np.array([np.float32(1.5), pd.NA], object), 1.5),
    "text": (["1,5", "n/a"], 1.5),
    "zone": ([NOON.tz_localize("UTC").tz_convert("Asia/Tokyo"), pd.NaT], NOON),
    "date": ([NOON.date(), None], NOON.normalize()),
    "period": (pd.array(["2024-01", None], "period[M]"), pd.Timestamp("2024-01-01")),
    "span": (pd.to_timedelta(["90s", None]), 90),
    "time": ([dt.time(0, 1, 30), None], 90),
    "declared labels": (pd.Categorical([7, None]), "7"),
    "bins": (pd.cut([1, 9], [0, 5]), "(0, 5]"),
}


@pytest.mark.parametrize(("stored", "value"), STORED.values(), ids=STORED)
def test_pandas_types(stored, value):
    frame = pd.DataFrame({"v": stored}, index=[9, 9])
    before = frame.copy()
    assert_both(join_frames(frame, frame), [[value], [None]], "v")
    assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("stored", "dtype", "value"),
    [
        (1, pl.Int128, 1),
        ("oak", pl.Categorical, "oak"),
        ("oak", pl.Enum(["elm", "oak"]), "oak"),
        (Decimal("1.234"), pl.Decimal(scale=3), 1.234),
        (NOON.date(), pl.Date, NOON.normalize()),
        (dt.time(0, 1, 30), pl.Time, 90),
        (dt.timedelta(seconds=90), pl.Duration, 90),
    ],
)
def test_polars_types(stored, dtype, value):
    series = pl.Series("v", [stored, None], dtype)
    assert_both(join_frames(series, series.alias("other")), [[value], [None]], "v")


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_an_array_matches_a_frame_by_position(make):
    rows = [[1, 2], [3, 4]]
    table = join_frames(make(rows), pd.DataFrame(rows, columns=["a", "b"]))
    assert_both(table, rows, "ab")
    assert (table.names, table.lines) == (("x", "y"), None)
    assert not is_frame(make(rows))


def test_options_take_any_column_label_and_every_row_stays():
    frame = pd.DataFrame({0: ["a", "b", "a"], 1: [1, None, 3], ("p", "q"): 5})
    table = join_frames(frame, frame, group=0, ignore=[("p", "q")])
    assert_both(table, [[1], [None], [3]], "1")
    assert table.groups.tolist() == [0, 1, 0] * 2


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.DataFrame({"a": [1, np.inf]}), "y, row 1, column 'a': 'inf' is not a finite number"),
        (pd.DataFrame({"a": [1, 2], "b": 3}), r"only y has the column 'b'.*ignore=\['b'\]"),
        (pd.DataFrame({"a": [1j, 2]}), "y, row 0, column 'a': the cell holds a list or other"),
        (pl.DataFrame({"a": [[1], [2]]}), "x, row 0, column 'a': '1' is not a list"),
        (pd.DataFrame({"a": ["01/02/2024"] * 2}), "is not a date"),
        (pd.DataFrame({"a": []}), "y has too few rows: 0"),
        (pl.LazyFrame({"a": [1, 2]}), "collect it first"),
        (np.ones((2, 2, 2)), "one or two dimensions"),
    ],
)
def test_faulty_frames_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        join_frames(pd.DataFrame({"a": [1, 2]}), y)


def test_new_rows_are_typed_like_the_old():
    like = {"n": "number", "day": "date", "tree": ["Oak", "NA"], "code": "category"}
    rows = pd.DataFrame(
        {"CODE": [7, 8], "tree": ["oak", "NA"], "day": ["5 Jan 2024", None], "n": None, "more": 1}
    )
    typed = type_rows(rows, like)
    assert list(typed.dtypes.astype(str)) == ["float64", "datetime64[us]", "category", "category"]
    assert cells(typed) == [[None, NOON.normalize(), "Oak", "7"], [None, None, "NA", "8"]]
    assert cells(type_rows([[1, 2]], {"a": "number", "b": "number"})) == [[1, 2]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pd.DataFrame({"m": [1]}), "rows has no column 'n'"),
        (pd.DataFrame({"n": ["one"]}), "row 0, column 'n': 'one' is not a number"),
        (np.ones((1, 2)), "rows has 2 columns, not 1"),
    ],
)
def test_faulty_new_rows_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        type_rows(rows, {"n": "number"})
