import re

import numpy as np
import pytest
from scipy.stats import norm

from ntk2st.explain.changes import describe
from tests.explain.outcomes import rows_of

BELL = norm.ppf(np.linspace(0.001, 0.999, 401))
TENTH = np.arange(401) % 10 == 5
DAYS = np.datetime64("2024-01-01", "us") + np.arange(61).astype("timedelta64[D]")
CODES = np.array([f"code {number % 60}" for number in range(1200)])
DELAYS = np.r_[np.arange(940) % 20 - 10.0, np.linspace(61, 200, 60)]


@pytest.mark.parametrize(
    ("x", "y", "pattern"),
    [
        (BELL + 10, BELL + 11, "median 10 → 11"),
        (BELL + 1.7e9, BELL + 1.7e9 + 1, "median 1,700,000,000 → 1,700,000,001"),
        (BELL, 2 * BELL, "middle 90%: -1.64 to 1.64 → -3.27 to 3.27"),
        (BELL, np.where(TENTH, np.nan, 1.001 * BELL), "missing: 0% → 10%"),
        (BELL + 5, np.where(TENTH, np.nan, BELL + 7), "median 5 → 7; missing: 0% → 10%"),
        (BELL, BELL * np.nan, "missing: 0% → 100%"),
        (BELL, np.where(TENTH, -999, BELL), "equal to -999: 0% → 10%"),
        (BELL, BELL.round(1), "rounded to one decimal: 0% → 100%"),
        (DELAYS, np.r_[DELAYS[80:-60], np.linspace(61.5, 199, 140)], r"over \d0: 6% → 14%"),
        ([7.0] * 40, [8.0] * 40, "equal to 8: 0% → 100%"),
        (DAYS, DAYS + np.timedelta64(14, "D"), "median 2024-01-31 → 2024-02-14"),
        (["oak", "elm"] * 50, ["oak", "elm", "ash", "ash"] * 25, "'ash': 0% → 50%"),
        (CODES, np.tile(CODES[:30], 40), "30 common labels are gone, and 0 are new"),
        (CODES[:30], CODES[30:60], "none of its 60 labels is in both samples"),
    ],
)
def test_a_planted_change_is_put_in_words(x, y, pattern):
    rows = rows_of({"v": (x, y)})
    assert re.fullmatch(pattern, "; ".join(sign.words for sign in describe(rows.raw[0], rows)))
