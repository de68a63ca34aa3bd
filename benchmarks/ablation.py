"""The power of `auto` with each of its parts left out, on all the problems."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from methods import FAMILIES
from numpy.random import Generator
from problems import Problem
from repeats import repeat

from ntk2st.data.arrays import as_table
from ntk2st.data.pooled import Pooled
from ntk2st.methods.auto import trained_share, untrained_parts
from ntk2st.methods.fusion import fuse
from ntk2st.methods.sequential import sequential
from ntk2st.methods.units import Units
from ntk2st.seeding import Seed
from ntk2st.stats import PermutationTest

TEST = PermutationTest(n_permutations=399)


def pvalues(problem: Problem, rng: Generator) -> dict[str, float]:
    """By the part that is left out."""
    table, seed = as_table(*problem(rng)), Seed(int(rng.integers(2**31)))
    pooled = Pooled.of(table, seed)
    units = Units(pooled, seed.generator("permutations"))
    parts = untrained_parts(pooled, units)
    untrained = {
        out: fuse(
            {name: parts[name] for name in parts if name != out}, units, TEST.n_permutations
        ).pvalue
        for out in ("nothing", *parts)
    }
    share = trained_share(pooled, TEST)
    trained = sequential(pooled, TEST, seed).pvalue / share if share else 1.0
    combined = {out: min(p / (1 - share), trained) for out, p in untrained.items()}
    return {**combined, "sequential": untrained["nothing"]}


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
