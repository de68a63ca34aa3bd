"""A pipeline's questions on the flights: by enough, apart from the mix, more than on any day?"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from real import flights, halves, real_table, with_new_rows
from repeats import repeat

import ntk2st


def rejects(x: pd.DataFrame, y: pd.DataFrame, rng: Generator, **options: object) -> bool:
    return ntk2st.two_sample_test(x, y, seed=int(rng.integers(2**31)), **options).reject


def tolerance(rows: int, share: float, rng: Generator) -> bool:
    some = real_table("flights")[["dep_delay", "air_time", "distance", "origin"]]
    x, y = with_new_rows(*halves(some, rng, rows), share, rng)
    return rejects(x, y, rng, tolerance=0.05)


def mix(delay: float, given: list[str], rng: Generator) -> bool:
    """The second sample keeps 40% of the flights from JFK, and its others leave ``delay`` later."""
    x, y = halves(real_table("flights"), rng, 800)
    y = y[(y.origin != "JFK") | (rng.random(len(y)) < 0.4)]
    return rejects(
        x, y.assign(dep_delay=y.dep_delay + delay * (y.origin != "JFK")), rng, given=given
    )


def dated() -> pd.DataFrame:
    rows = flights()
    at = pd.to_datetime(rows[["month", "day"]].assign(year=2013))
    return rows.drop(columns=["month", "day"]).assign(at=at + pd.to_timedelta(rows.hour, "h"))


def one_day(history: pd.DataFrame, today: pd.DataFrame, seed: int) -> ntk2st.TwoSampleResult:
    return ntk2st.two_sample_test(history, today, group="at", period="day", seed=seed)


def dealt(year: pd.DataFrame, rng: Generator) -> bool:
    """Forty days of the year, each with a tenth of its flights; the first is today."""
    rows, days = year.sample(frac=0.1, random_state=rng), rng.choice(365, 40, replace=False) + 1
    day = rows["at"].dt.day_of_year
    return one_day(rows[day.isin(days[1:])], rows[day == days[0]], int(rng.integers(2**31))).reject


def blizzard(year: pd.DataFrame, rng: Generator) -> list:
    day = year["at"].dt.day_of_year
    result = one_day(year[day < 39], year[day == 39], int(rng.integers(2**31)))
    return [result.pvalue, *result.columns.iloc[0][["column", "description"]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200, help="for a null; a fifth for others")
    count, year = parser.parse_args().repeats, dated()
    print("8 February:", *repeat("blizzard", "daily", 3, partial(blizzard, year)), sep="\n  ")
    for case, repeats, run in [
        ("tolerance 0.05, 10% of 10,000 rows new", count // 5, partial(tolerance, 10_000, 0.1)),
        ("a change of mix, plain", count // 5, partial(mix, 0, [])),
        ("and two minutes' delay, given the airport", count // 5, partial(mix, 2, ["origin"])),
        ("a change of mix, given the airport", count, partial(mix, 0, ["origin"])),
        ("tolerance 0.05, 5% of 2,000 rows new", count, partial(tolerance, 2000, 0.05)),
        ("days dealt at random", count, partial(dealt, year)),
    ]:
        print(f"{case}: {np.sum(repeat(case, 'daily', repeats, run))} of {repeats}", flush=True)


if __name__ == "__main__":
    main()
