import numpy as np
import pandas as pd
import pytest

from ntk2st.data.arrays import as_table
from ntk2st.explain.warnings import data_warnings

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(400, 2)), columns=["a", "b"])
TABLE["tree"] = RNG.choice(["oak", "elm"], 400)


def warned(table, **options):
    return data_warnings(as_table(table[:200], table[200:], **options))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.arange(400), "row numbers"),
        (np.r_[1:201, 1:201], "row numbers"),
        (np.r_[RNG.permutation(200), 200 + RNG.permutation(200)], "row numbers"),
        ([f"user-{n}" for n in RNG.permutation(400)], "a label of its own"),
        (pd.date_range("2024-01-01", periods=400, freq="h"), "timestamp"),
        (np.repeat(["old", "new"], 200), "no values in common"),
        (np.tile(RNG.normal(size=200).cumsum(), 2), "resembles the one before"),
    ],
)
def test_a_telltale_column_is_named(values, words):
    (warning,) = warned(TABLE.assign(extra=values))
    assert warning.startswith("Column 'extra'") and words in warning
    assert warned(TABLE.assign(extra=values), ignore=["extra"]) == []


def test_shared_rows_and_duplicates_are_counted_past_an_id():
    rows = TABLE.iloc[np.r_[0:197, 5, 50, 90, 200:390, 10:20]].assign(id=range(400))
    _, shared, duplicates = warned(rows)
    assert shared.startswith("10 rows of y can be found in x")
    assert duplicates.startswith("x has 3 duplicate rows")


def test_rows_that_repeat_by_chance_are_no_duplicates():
    assert warned(TABLE.assign(a=TABLE.a > 0, b=TABLE.b.round())) == []


@pytest.mark.parametrize("values", [30, 300])
@pytest.mark.parametrize("seed", range(5))
def test_nor_are_they_if_the_columns_depend_on_each_other(values, seed):
    rng = np.random.default_rng(seed)
    product = rng.integers(values, size=400)
    prices, weights = rng.lognormal(size=(2, values))
    assert warned(pd.DataFrame({"price": prices[product], "weight": weights[product]})) == []
    scores = (20 * rng.normal(size=(400, 1)) + rng.normal(size=(400, 4))).round()
    assert warned(pd.DataFrame(scores)) == []


def test_many_copies_are_counted():
    (warning,) = warned(TABLE.iloc[np.r_[RNG.permutation(np.r_[:140, :60]), 200:400]])
    assert warning.startswith("x has 60 duplicate rows")


def test_groups_take_the_place_of_the_warnings_about_their_rows():
    rows = TABLE.iloc[np.arange(400) // 4].assign(patient=np.arange(400) // 4)
    assert len(warned(rows, ignore=["patient"])) == 3
    assert warned(rows, group="patient") == []


def test_groups_that_cannot_be_compared_are_counted():
    (warning,) = warned(TABLE.assign(patient=np.r_[:200, np.arange(200) % 50]), group="patient")
    assert "Only the 50 groups in both" in warning and "x has 150 more" in warning


@pytest.mark.parametrize("distinct", [400, 100])
def test_free_text_is_sent_to_its_flag(distinct):
    texts = [f"the parcel came {n % distinct} days {{late}}" for n in RNG.permutation(400)]
    (warning,) = warned(TABLE.assign(review=texts))
    assert "--text 'review'" in warning


def test_an_embedding_is_one_column():
    vectors = RNG.normal(size=(400, 30))
    vectors[:, 0] = np.arange(400) // 200
    assert warned(pd.DataFrame({"e": list(vectors)})) == []
    (warning,) = warned(pd.DataFrame({"e": list(vectors[np.r_[:395, :5]])}))
    assert warning.startswith("5 rows of y can be found in x")


def days(effect, seed):
    """Shuffled rows of 20 days for each sample."""
    rng = np.random.default_rng(seed)
    day = rng.integers(20, size=400) + 20 * (np.arange(400) // 200)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + rng.random(400), "D")
    return TABLE.assign(at=at, b=TABLE.b + effect * rng.normal(size=40)[day])


@pytest.mark.parametrize("ignore", [[], ["at"]])
def test_rows_that_cluster_by_day_are_noticed_though_shuffled(ignore):
    warning = warned(days(0.8, 0), ignore=ignore)[-1]
    assert warning.startswith("Column 'b': rows of one day")
    assert "--group 'at' --period day" in warning
    assert warned(days(0.8, 0), group="at", period="day") == []
    assert not any(
        "one day" in each for n in range(5) for each in warned(days(0, n), ignore=ignore)
    )
