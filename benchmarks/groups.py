"""False alarms on a real table whose rows come in groups."""

import argparse
from functools import partial

import pandas as pd
from numpy.random import Generator
from real import real_table
from repeats import markdown, repeat

import ntk2st


def grouped_null(design: str, rng: Generator) -> bool:
    """Each of 210 travellers has four rows, which share an income and a party size."""
    rows = real_table("journeys")
    first = (rng.random(211) < 0.5)[rows.individual.astype(int)]
    places = rows.sample(frac=1, random_state=rng).groupby("individual").cumcount().sort_index()
    if design.startswith("paired"):
        first = places < (1 if design.endswith("uneven") else 2)
    elif design == "apart, uneven":
        rows, first = rows[~first | (places == 0)], first[~first | (places == 0)]
    options = {"ignore": ["individual"]} if design == "ignored" else {"group": "individual"}
    seed = int(rng.integers(2**31))
    return ntk2st.two_sample_test(rows[first], rows[~first], seed=seed, **options).reject


NULLS = {
    "Travellers apart, with group": partial(grouped_null, "apart"),
    "Travellers on both sides, with group": partial(grouped_null, "paired"),
    "Travellers apart, one row against four": partial(grouped_null, "apart, uneven"),
    "Travellers on both sides, one row against three": partial(grouped_null, "paired, uneven"),
    "Travellers apart, without group": partial(grouped_null, "ignored"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nulls", type=int, default=200)
    options = parser.parse_args()
    alarms = {case: sum(repeat(case, "real", options.nulls, NULLS[case])) for case in NULLS}
    print(markdown(pd.DataFrame({f"false alarms of {options.nulls}": alarms}), "{:.0f}"))


if __name__ == "__main__":
    main()
