"""Files as people save them give the right numbers, or a message that says what is wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ntk2st.data import delimited
from ntk2st.data.files import read_pair
from ntk2st.errors import InputError

CLEAN = "a,b\n1.5,-2\n1234.25,4\n-0.5,6\n"
VALUES = [[1.5, -2], [1234.25, 4], [-0.5, 6]]
BODY = CLEAN.removeprefix("a,b\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    """Write two files, by default alike, and read them."""

    def read(x, y=None):
        paths = tmp_path / "x.csv", tmp_path / "y.csv"
        for path, content in zip(paths, (x, x if y is None else y), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_pair(*paths)

    return read


def assert_table(table, values, names=None):
    if names is None:
        assert isinstance(table, np.ndarray)
    else:
        assert list(table.columns) == names
    assert_array_equal(np.asarray(table), np.array(values, dtype=np.float64), strict=True)


SAVED_AS = {
    "clean": CLEAN,
    **{
        f"separator {s!r}": CLEAN.replace(",", s) for s in [";", "\t", "|", " ", "   ", ", ", " ; "]
    },
    **{f"decimal comma {s!r}": GERMAN.replace(";", s) for s in [";", "\t", "|", " ", " ; "]},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\r\r\n", ",,\n"]},
    **{f"thousands {s!r}": GERMAN.replace("1234", f"1{s}234") for s in ". '\u00a0\u202f"},
    "quoted thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "quoted decimal comma": 'a,b\n"1,5",-2\n"1234,25",4\n"-0,5",6\n',
    "quoted and padded": '"a", " b "\n"1.5", "-2"\n"1234.25" , "4"\n"-.5", "+6"',
    "aligned": "      a   b\n    1.5  -2\n1234.25   4\n   -0.5   6 \n",
    "typographic minus": CLEAN.replace("-", "−"),
    "title": "Trial 3\nExported on 2024-01-05\n" + CLEAN,
    "padded title": "Trial 3;\n;\n" + GERMAN,
    "title as wide as the table": "Plants, second trial\n\n" + CLEAN,
    "title over spaces": "Results of trial 3\n" + CLEAN.replace(",", " "),
    "comments": "# made by hand, 2024\n" + CLEAN + "# end\n",
    "declared separator": "sep=;\n" + GERMAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,\n  \n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "shuffled index": ",a,b\n7,1.5,-2\n0,1234.25,4\n3,-0.5,6\n",
    "index saved twice": ",Unnamed: 0,a,b\n0,0,1.5,-2\n1,1,1234.25,4\n2,2,-0.5,6\n",
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_the_way_a_table_is_saved_does_not_change_it(read, text):
    for table in read(text, CLEAN):
        assert_table(table, VALUES, ["a", "b"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    x, _ = read(("größe,°C\n" + BODY).encode(encoding))
    assert_table(x, VALUES, ["größe", "°C"])


@pytest.mark.parametrize("above", ["", "Trial 3\n", "# three short words\n", "# 1,2\n", "\ufeff"])
def test_no_header_gives_an_array(read, above):
    assert_table(read(above + BODY)[0], VALUES)


@pytest.mark.parametrize("name", ["#", "Na", "mass, kg", "2nd"])
def test_odd_column_names(read, name):
    assert_table(read(f"{name};b\n" + BODY.replace(",", ";"))[0], VALUES, [name, "b"])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("-1.5\n2.05\n", None),
        ("-1,5\n2,05\n", None),
        ("body mass\n-1.5\n2.05\n", ["body mass"]),
        ("body mass\n-1,5\n2,05\n", ["body mass"]),
        ('mass\n"-1,5"\n"2,05"\n', ["mass"]),
        ("Trial\n\nmass\n-1.5\n2.05\n", ["mass"]),
        ("mass;\n-1,5;\n2,05;\n", ["mass"]),
    ],
)
def test_one_column(read, text, names):
    assert_table(read(text)[0], [[-1.5], [2.05]], names)


def test_pairs_of_whole_numbers_are_two_columns(read):
    x, y = read("1,5\n2,234\n", "a,b\n1,5\n2,234\n")
    assert_table(x, [[1, 5], [2, 234]])
    assert_table(y, [[1, 5], [2, 234]], ["a", "b"])


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("named", [False, True])
def test_savetxt_is_read_back_exactly(tmp_path, width, separator, named):
    values = np.random.default_rng(0).normal(size=(300, width))
    names = list("abcde"[:width]) if named else None
    path = tmp_path / "x.txt"
    np.savetxt(path, values, delimiter=separator, header=separator.join(names or []))
    assert_table(read_pair(path, path)[0], values, names)


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_to_csv_is_read_back_exactly(read, width, index, style):
    values = np.random.default_rng(0).normal(size=(30, width))
    x, _ = read(pd.DataFrame(values).to_csv(index=index, **style))
    assert_table(x, values, list("01234"[:width]))


def test_column_numbers_over_whole_numbers(read):
    assert_table(read("0,1,2\n5,6,7\n")[0], [[5, 6, 7]], ["0", "1", "2"])
    assert_table(read("0,1\n1,1\n", "1,0\n0,0\n")[0], [[0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("a;b\n1,234;1\n", "B;A\n1.5;0,5\n", 1.234),
        ("a;b\n1,234;1\n", "a;b\n1,234.5;1\n", 1234),
        ("1.234;1\n", "0,5;1\n", 1234),
        ("a;b\n1.234;0,5\n", "a,b\n1.5,1.5\n", 1234),
        ("a,b\n1.234,1\n", "a;b\n0,5;1\n", 1.234),
        ("a\tb\n1.234\t1\n", "a\tb\n2.345\t1\n", 1.234),
    ],
)
def test_the_decimal_mark_is_decided_from_both_files(read, x, y, expected):
    assert np.asarray(read(x, y)[0])[0, 0] == expected
    assert np.asarray(read(y, x)[1])[0, 0] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1;7\n2;1,234\n", "line 3, column 'b': '1,234' could mean 1234 or 1.234"),
        ("a;b\n1;1.234\n", "line 2, column 'b': '1.234' could mean"),
        ("a;b\n1.5;1\n2,5;1\n3,5;1\n", "line 2, column 'a': '1.5' has another decimal mark"),
        ("0,1\n1,1\n", "line 1: '0,1' could be a header or data"),
        ("Title\n\na,b\n1,2\n\n3,\n", "line 6, column 'b': the cell is blank"),
        ('a\n1\n""\n2\n', "line 3, column 'a': the cell is blank"),
        ("a,b\n1,-inf\n", "line 2, column 'b': '-inf' is not a finite"),
        ("a,b\n1,1e999\n", "line 2, column 'b': '1e999' is too large"),
        ("a,b\n1,2024_01\n", "'2024_01' is not a number"),
        ("a,b\nred,1\nblue,2\n", "line 2, column 'a': 'red' is not a number"),
        ("a,b\ncm,kg\n1,2\n", "line 2, column 'a': 'cm' is not a number"),
        ("a\nlow\n1\n", "line 2, column 'a': 'low' is not a number"),
        ("nan,nan\n" + BODY, "line 1, column 1: 'nan' is not a finite"),
        ("#N/A,NA\n" + BODY, "line 1, column 1: '#N/A' is not a finite"),
        ("oops,1\n" + BODY, "line 1, column 1: 'oops' is not a number"),
        (",1\n" + BODY, "line 1, column 1: the cell is blank"),
        ("1,\n" + BODY, "line 1, column 2: the cell is blank"),
        ("5%\n1\n2\n", "line 1, column 1: '5%' is not a number"),
        ("7\n" + BODY, r"line 1: the table has 2 column\(s\), but this row has 1"),
        (CLEAN + "1,2,3\n", "line 5: .* this row has 3"),
        (CLEAN + "1\n", "line 5: .* this row has 1"),
        (CLEAN + "#1,2\n", "line 5, column 'a': '#1' is not a number"),
        (CLEAN + "\n" + CLEAN, "line 6, column 'a': 'a' is not a number"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: .* this row has 3"),
        ('a,b\n"1,2\n3,4\n', "line 2"),
        ("a,A\n1,2\n", "2 columns are named 'a'"),
        (",a\n0.5,1\n0.7,2\n", "column 1 has no name"),
        ("a,b\n", "has no rows of data"),
        ("\n,,\n", "has no rows of data"),
        ("", "is empty"),
        (b"\0\1\2\3" * 9, "not readable as text"),
        pytest.param(np.random.default_rng(0).bytes(500), "not readable as text", id="noise"),
    ],
)
def test_faults_are_located(read, content, message):
    with pytest.raises(InputError, match=rf"x\.csv.*{message}"):
        read(content)


def test_line_numbers_hold_far_into_a_file(read):
    with pytest.raises(InputError, match="line 12003, column 'b': 'x'"):
        read("a,b\n\n" + "1.5,2\n" * 12_000 + "1.5,x\n", CLEAN)


def test_an_array_is_returned_as_stored(tmp_path):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", images)
    (tmp_path / "y.csv").write_text(GERMAN)
    x, y = read_pair(tmp_path / "x.npy", tmp_path / "y.csv")
    assert_array_equal(x, images, strict=True)
    assert_table(y, VALUES, ["a", "b"])


@pytest.mark.parametrize(
    ("array", "keep", "message"),
    [
        ([{}], None, "holds Python objects"),
        (["a"], None, "not real numbers"),
        ([1j], None, "not real numbers"),
        ([1.0, 2.0], -4, "not a valid .npy"),
        ([1.0, 2.0], 20, "not a valid .npy"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, array, keep, message):
    path = tmp_path / "x.npy"
    np.save(path, array)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=message):
        read_pair(path, path)


def test_odd_paths(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    name = "~größe [1], ${x}.CSV"
    (tmp_path / name).write_text(CLEAN)
    for table in read_pair(f"~/{name}", name):
        assert_table(table, VALUES, ["a", "b"])


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.csv", "does not exist"), (".", "is a folder"), ("x.doc", "unknown type")],
)
def test_unusable_paths_are_refused(tmp_path, name, message):
    (tmp_path / "x.doc").write_text(CLEAN)
    with pytest.raises(InputError, match=message):
        read_pair(tmp_path / name, tmp_path / name)


def test_a_text_file_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_TEXT_BYTES", 10)
    with pytest.raises(InputError, match="limit for text files"):
        read(CLEAN)
