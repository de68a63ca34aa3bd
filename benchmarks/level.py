"""How often each method rejects a true null at level 0.05, as a Markdown table."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from real import halves, real_table
from repeats import markdown, repeat

import ntk2st


def mixed(rng: Generator) -> pd.DataFrame:
    columns = {
        "amount": np.where(rng.random(80) < 0.2, np.nan, rng.lognormal(size=80)),
        "count": rng.poisson(0.5, 80),
        "flag": rng.random(80) < 0.1,
        "town": [f"town {number}" for number in rng.geometric(0.2, 80)],
        "day": np.datetime64("2024-01-01") + rng.integers(30, size=80),
    }
    return pd.DataFrame(columns)


NULLS: dict[str, Callable[[Generator], tuple]] = {
    "Ties: 30 rows a side of 3 flags": lambda rng: tuple(rng.integers(2, size=(2, 30, 3))),
    "10 against 500 rows of 5 columns": lambda rng: np.split(rng.normal(size=(510, 5)), [10]),
    "15 rows a side of 100 columns": lambda rng: tuple(rng.normal(size=(2, 15, 100))),
    "Cauchy, 60 against 15 rows": lambda rng: np.split(rng.standard_cauchy((75, 5)), [60]),
    "Mixed types with gaps, 40 rows a side": lambda rng: halves(mixed(rng), rng),
    "Palmer penguins, 50 rows a side": lambda rng: halves(real_table("penguins"), rng, 50),
}
COUNTS = {"auto": 1000, "spectral": 300, "sequential": 300, "split": 300}


def alarms(case: str, method: str) -> float:
    def pvalue(rng: Generator) -> float:
        x, y = NULLS[case](rng)
        return ntk2st.two_sample_test(x, y, method=method, seed=int(rng.integers(2**31))).pvalue

    pvalues = repeat(case, method, COUNTS[method], pvalue)
    return sum(p <= 0.05 for p in pvalues) if len(pvalues) == COUNTS[method] else np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=COUNTS, default=list(COUNTS))
    table = pd.DataFrame(
        {
            f"{method}, of {COUNTS[method]:,}": {case: alarms(case, method) for case in NULLS}
            for method in parser.parse_args().methods
        }
    )
    table.loc["All"] = table.sum(skipna=False)
    print(markdown(table, "{:.0f}"))


if __name__ == "__main__":
    main()
