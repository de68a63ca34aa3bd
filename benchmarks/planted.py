"""On real tables: false alarms, and whether a column with a planted change ranks first."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from real import halves, real_table
from repeats import markdown, repeat

import ntk2st

TABLES = ("penguins", "tumours", "voters")


def shift(rows: pd.DataFrame, rng: Generator) -> list[str]:
    name = rng.choice(rows.select_dtypes("number").columns)
    rows[name] += 0.5 * rows[name].std()
    return [name]


def swap(rows: pd.DataFrame, rng: Generator) -> list[str]:
    """A category's commonest and rarest labels change places, in half of the rows."""
    name = rng.choice(rows.select_dtypes("category").columns)
    common, *_, rare = rows[name].value_counts().index
    swapped = rows[name].mask(rows[name] == common, rare).mask(rows[name] == rare, common)
    rows[name] = rows[name].where(rng.random(len(rows)) < 0.5, swapped)
    return [name]


def blank(rows: pd.DataFrame, rng: Generator) -> list[str]:
    name = rng.choice(rows.columns)
    rows[name] = rows[name].mask(rng.random(len(rows)) < 0.1)
    return [name]


def decouple(rows: pd.DataFrame, rng: Generator) -> list[str]:
    """A column is shuffled. That changes its tie to its closest partner, which counts too."""
    ties = rows.select_dtypes("number").corr("spearman").abs().replace(1.0, 0)
    name = rng.choice(ties.index[ties.max() > 0.3])
    rows[name] = rng.permutation(rows[name])
    return [name, ties[name].idxmax()]


CHANGES = {"shift": shift, "swapped labels": swap, "new gaps": blank, "decoupled": decouple}


def planted(table: str, change: str, rng: Generator) -> list[bool]:
    """Whether the test rejects, the changed column is first, and it or its partner is."""
    x, y = halves(real_table(table), rng)
    changed = CHANGES[change](y, rng)
    result = ntk2st.two_sample_test(x, y, seed=int(rng.integers(2**31)))
    first = next(iter(result.importances)) if result.reject else None
    return [result.reject, first == changed[0], first in changed]


def null(table: str, rng: Generator) -> bool:
    x, y = halves(real_table(table), rng)
    return ntk2st.two_sample_test(x, y, seed=int(rng.integers(2**31))).reject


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
    **{f"Halves of {table}": partial(null, table) for table in TABLES},
    "Travellers apart, with group": partial(grouped_null, "apart"),
    "Travellers on both sides, with group": partial(grouped_null, "paired"),
    "Travellers apart, one row against four": partial(grouped_null, "apart, uneven"),
    "Travellers on both sides, one row against three": partial(grouped_null, "paired, uneven"),
    "Travellers apart, without group": partial(grouped_null, "ignored"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=25, help="repeats on each table")
    parser.add_argument("--nulls", type=int, default=200)
    options = parser.parse_args()
    found = {
        f"{change}, {table}": np.sum(
            repeat(f"{change}, {table}", "real", options.changes, partial(planted, table, change)),
            axis=0,
        )
        for change in CHANGES
        for table in TABLES
    }
    columns = ["rejected", "the column first", "it or its partner first"]
    print(markdown(pd.DataFrame(found, columns).T, "{:.0f}"), flush=True)
    alarms = {case: sum(repeat(case, "real", options.nulls, NULLS[case])) for case in NULLS}
    print(markdown(pd.DataFrame({f"false alarms of {options.nulls}": alarms}), "{:.0f}"))


if __name__ == "__main__":
    main()
