"""Alternatives that no weight, part or option of `auto` was chosen on. Most are of real tables.

Keep it so: a problem that guides a change belongs in `problems.py`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from problems import Pair, Problem
from real import flights, halves, real_table
from sklearn.datasets import load_digits, load_wine


def numbers(rows: pd.DataFrame) -> np.ndarray:
    return rows.select_dtypes("number").to_numpy(float)


def thinned(table: str, n: int, fewer: Callable, kept: float, rng: Generator) -> Pair:
    """The second sample keeps only some of one kind of row."""
    x, y = halves(real_table(table).dropna(), rng)
    return numbers(x[:n]), numbers(y[~fewer(y) | (rng.random(len(y)) < kept)][:n])


def of_flights(n: int, first: str, second: str, rng: Generator) -> Pair:
    columns = ["sched_dep_time", "dep_delay", "arr_delay", "air_time", "distance"]
    pools = (flights().query(each)[columns].dropna() for each in (first, second))
    return tuple(numbers(pool.sample(n, random_state=rng)) for pool in pools)


def drifted_scale(rng: Generator) -> Pair:
    x, y = halves(real_table("penguins").dropna(), rng)
    return numbers(x), numbers(y.assign(flipper_length_mm=(y.flipper_length_mm * 1.013).round()))


def mixed_wines(rng: Generator) -> Pair:
    x, y = np.split(rng.permutation(load_wine().data), 2)
    y[:45] = (y[:45] + y[44:]) / 2
    return x, y


def moved_digits(rng: Generator) -> Pair:
    x, y = rng.permutation(load_digits().images)[:400].reshape(2, 200, 8, 8)
    y[:10] = np.roll(y[:10], 1, axis=1)
    return x.reshape(200, -1), y.reshape(200, -1)


def autoregressive(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 150, 24))
    for step in range(1, 24):
        for rows, memory in ((x, 0.5), (y, 0.58)):
            rows[:, step] = memory * rows[:, step - 1] + (1 - memory**2) ** 0.5 * rows[:, step]
    return x, y


def tail_dependence(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 250, 8))
    return x, y / np.sqrt(rng.chisquare(14, (250, 1)) / 12)


def compositions(rng: Generator) -> Pair:
    return rng.dirichlet(np.full(6, 2.0), 150), rng.dirichlet([2.4, 2, 2, 2, 2, 1.7], 150)


def spiral(rng: Generator) -> Pair:
    turns = rng.uniform(1, 4, (2, 200)) * np.pi
    angles = turns + np.array([[0], [0.06]])
    x, y = turns[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return x + 0.6 * rng.normal(size=x.shape), y + 0.6 * rng.normal(size=y.shape)


def overdispersed(rng: Generator) -> Pair:
    return rng.poisson(3, (120, 7)) * 1.0, rng.poisson(rng.gamma(8, 3 / 8, (120, 7))) * 1.0


UNSEEN: dict[str, Problem] = {
    "Flights, two days of May": partial(of_flights, 60, "month==5 & day==7", "month==5 & day==14"),
    "Flights, March and April": partial(of_flights, 200, "month == 3", "month == 4"),
    "Flights, September and October": partial(of_flights, 300, "month == 9", "month == 10"),
    "Voters, fewer for Dole": partial(thinned, "voters", 300, lambda rows: rows.vote == 1, 0.5),
    "Penguins, fewer males": partial(
        thinned, "penguins", 100, lambda rows: rows.sex == "male", 0.3
    ),
    "Penguins, a drifted ruler": drifted_scale,
    "Wines, some blended": mixed_wines,
    "Digits, some moved": moved_digits,
    "A longer memory": autoregressive,
    "Tail dependence": tail_dependence,
    "Compositions": compositions,
    "A turned spiral": spiral,
    "Overdispersed counts": overdispersed,
}
