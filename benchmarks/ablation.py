"""The power of `auto` with each of its parts left out, on all the problems."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from methods import FAMILIES
from numpy.random import Generator
from problems import Problem
from repeats import repeat

from ntk2st import two_sample_test
from ntk2st.methods import Auto


def pvalues(problem: Problem, rng: Generator) -> dict[str, float]:
    """By the part that is left out."""
    samples, seed, parts = problem(rng), int(rng.integers(2**31)), Auto().parts
    methods = {
        out: Auto(parts=[part for part in parts if part != out]) for out in ("nothing", *parts)
    }
    return {
        out: two_sample_test(*samples, method=method, n_permutations=399, seed=seed).pvalue
        for out, method in methods.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    count = parser.parse_args().repeats
    power = pd.DataFrame(
        {
            case: np.mean(
                pd.DataFrame(repeat(case, "ablation", count, partial(pvalues, problem))) <= 0.05, 0
            )
            for case, problem in (FAMILIES["field"] | FAMILIES["wider"]).items()
        }
    ).T
    for out, losses in power.rsub(power["nothing"], axis=0).items():
        worst = f"most lost: {losses.max():.2f} on {losses.idxmax()}"
        print(f"without {out}: mean power {power[out].mean():.3f}; {worst}")


if __name__ == "__main__":
    main()
