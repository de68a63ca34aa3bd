"""1,234 and 01/02/2024 are settled by the evidence or by an option, and never by a guess."""

import pytest

from ntk2st.errors import InputError


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("a;b\n1,234;1\n1;1", "B;A\n1;0,5\n1;1", 1.234),
        ("a;b\n1,234;1\n1;1", "a;b\n1,234.5;1\n1;1", 1234),
        ("a;b\n1.234;1\n1;1", "a;b\n1;0,5\n1;1", 1234),
        ("a;b\n1.234;0,5\n1;1", "a,b\n1.5,1.5\n1,1", 1234),
        ("a,b\n1.234,1\n1,1", "a;b\n0,5;1\n1;1", 1.234),
        ("a\tb\n1.234\t1\n1\t1", "a\tb\n2.345\t1\n1\t1", 1.234),
    ],
)
def test_the_decimal_mark_is_decided_from_both_files(read, x, y, expected):
    assert read(x, y).frame.iloc[0, 0] == expected
    assert read(y, x).frame.rename(columns=str.lower)["a"][2] == expected


def test_the_other_file_settles_the_order_of_dates_with_a_note(read):
    table = read("a\n01/02/2024\n01/03/2024", "a\n13/02/2024\n01/03/2024")
    assert str(table.frame["a"][0].date()) == "2024-02-01"
    assert "'01/02/2024' was read as 2024-02-01" in table.notes[0]


def test_options_settle_only_what_is_open(column):
    assert column(["1,234", "1"], ["0.5", "1"], decimal=",").tolist() == [1.234, 1, 0.5, 1]
    assert column(["1,234", "1"], decimal=".").tolist() == [1234, 1]
    assert column(["01/02/2024"] * 2, dates="dmy").dt.month.tolist() == [2, 2]
    assert column(["01/02/2024"] * 2, dates="mdy").dt.month.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("spelled", "message"),
    [
        (["7", "1,234"], "line 3, column 'v': '1,234' could mean 1234 or 1.234; .*--decimal"),
        (["7", "1.234"], "line 3, column 'v': '1.234' could mean"),
        (["01/02/2024"] * 2, "could mean 2024-02-01 or 2024-01-02; .*--dates"),
        (["1.5", "2,5", "3,5"], "line 2, column 'v': '1.5' has another decimal mark"),
        (["13/1/2024", "14/1/2024", "1/15/2024"], "line 4.*another order of day and month"),
    ],
)
def test_ambiguity_is_refused_with_its_remedy(column, spelled, message):
    with pytest.raises(InputError, match=message):
        column(spelled, separator=";")
