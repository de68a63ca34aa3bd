"""The power of `auto` with each of its parts left out, on the problems and on the faults."""

import argparse
from dataclasses import dataclass, field
from functools import partial

import pandas as pd
from faults import FAULTS
from methods import FAMILIES
from numpy.random import Generator
from repeats import markdown, repeat

from ntk2st.data.arrays import as_table
from ntk2st.data.pooled import Pooled
from ntk2st.methods import Auto, Sequential
from ntk2st.methods.permutations import PermutationTest
from ntk2st.seeding import Seed

KEPT: dict[str, object] = {}  # What the variants of one repeat would each compute alike.


@dataclass(frozen=True, kw_only=True)
class TrainedOnce(Sequential):
    def __call__(self, *arguments, **options):
        if "verdict" not in KEPT:
            KEPT["verdict"] = super().__call__(*arguments, **options)
        return KEPT["verdict"]


@dataclass(frozen=True, kw_only=True)
class Sharing(Auto):
    sequential: Sequential = field(default=TrainedOnce())

    def __post_init__(self):
        pass

    def features(self, pooled, units):
        if "features" not in KEPT:
            KEPT["features"] = Auto().features(pooled, units)
        return {part: sets for part, sets in KEPT["features"].items() if part in self.parts}


def pvalues(problem, rng: Generator) -> dict[str, float]:
    """By the part that is left out."""
    samples, seed = problem(rng)[:2], Seed(int(rng.integers(2**31)))
    pooled, parts = Pooled.of(as_table(*samples), seed), Auto().parts
    KEPT.clear()
    methods = {out: Sharing(parts=[p for p in parts if p != out]) for out in ("nothing", *parts)}
    test = PermutationTest(n_permutations=199)
    return {out: float(method(pooled, test, seed).pvalue) for out, method in methods.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--faults", type=int, default=3, help="repeats of the first thirteen")
    options, rows = parser.parse_args(), {}
    for name, cases, count in [
        ("problems", FAMILIES["field"] | FAMILIES["wider"], options.repeats),
        ("faults", dict(list(FAULTS.items())[:13]), options.faults),
    ]:
        found = {c: repeat(c, "ablation", count, partial(pvalues, cases[c])) for c in cases}
        power = pd.DataFrame({c: (pd.DataFrame(found[c]) <= 0.05).mean() for c in cases}).T
        losses = power.rsub(power["nothing"], axis=0)
        rows[name] = power.mean().map("{:.3f}".format)
        rows[f"most lost of the {name}"] = losses.max().map("{:.2f}: ".format) + losses.idxmax()
    print(markdown(pd.DataFrame(rows), "{}"))


if __name__ == "__main__":
    main()
