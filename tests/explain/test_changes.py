import re

import numpy as np
import pytest
from scipy.stats import norm

from ntk2st.explain.changes import describe
from tests.explain.outcomes import pooled

BELL = norm.ppf(np.linspace(0.001, 0.999, 401))
TENTH = np.arange(401) % 10 == 5
DAYS = np.datetime64("2024-01-01", "us") + np.arange(61).astype("timedelta64[D]")
CODES = np.array([f"code {number % 60}" for number in range(600)])


def described(x, y, needed=0):
    column = pooled(x, y)
    return describe(column[: len(x)], column[len(x) :], needed)


@pytest.mark.parametrize(
    ("x", "y", "pattern"),
    [
        (BELL + 10, BELL + 11, "median 10 -> 11"),
        (BELL + 1.7e9, BELL + 1.7e9 + 1, "median 1,700,000,000 -> 1,700,000,001"),
        (BELL, 2 * BELL, r"middle 90% \(-1.64 to 1.64\) -> \(-3.27 to 3.27\)"),
        (BELL, np.where(TENTH, np.nan, BELL), "missing 0% -> 10%"),
        (BELL, BELL * np.nan, "missing 0% -> 100%"),
        (BELL, np.where(TENTH, -999, BELL), "equal to -999: 0% -> 10%.*"),
        ([7.0] * 40, [8.0] * 40, "equal to 8: 0% -> 100%"),
        (DAYS, DAYS + np.timedelta64(14, "D"), "median 2024-01-31 -> 2024-02-14"),
        (["oak", "elm"] * 50, ["oak", "elm", "ash", "ash"] * 25, "'ash' 0% -> 50%.*"),
        (CODES, np.tile(CODES[:30], 10), "the shares of many of its 60 labels"),
        (CODES[:30], CODES[30:60], "60 labels, of which 0 are in both samples"),
    ],
)
def test_a_planted_change_is_put_in_words(x, y, pattern):
    assert re.fullmatch(pattern, described(x, y))


@pytest.mark.parametrize("levels", [2, 8, 50, 10**6])
@pytest.mark.parametrize("kind", [float, str])
def test_chance_is_seldom_put_in_words(kind, levels):
    draws = np.random.default_rng(0).integers(levels, size=(50, 2, 200)).astype(kind)
    assert sum(described(x, y, needed=3) is not None for x, y in draws) <= 2
