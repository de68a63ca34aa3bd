"""Alternatives to measure power on: the field's seven, a wider family, and that in other sizes.

Each maps a generator to two samples. The weights of `auto` were tuned on these; `unseen.py` has
problems that they were not.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.random import Generator
from sklearn import datasets

from ntk2st import data
from ntk2st.seeding import Seed

Pair = tuple[np.ndarray, np.ndarray]
Problem = Callable[[Generator], Pair]


def drawn(kind: type, n: int, rng: Generator, **options: object) -> Pair:
    source = kind(n_train=n // 2, n_test=n // 2, **options)
    train, test = source.draw(Seed(int(rng.integers(2**62))))
    rows = train.joined(test)
    return rows.x.flatten(1).double().numpy(), rows.y.flatten(1).double().numpy()


# With the best power of any peer: Biggs et al. (2023), Kübler et al. (2022), or `peers.py`.
FIELD: dict[str, tuple[Problem, float]] = {
    "Blob": (partial(drawn, data.Blob, 180), 0.56),
    "HDGM": (partial(drawn, data.Mixture, 2000, dim=10), 0.39),
    "Mean": (partial(drawn, data.Mean, 300), 0.39),
    "Scale": (partial(drawn, data.Scale, 300), 0.25),
    "Digits": (partial(drawn, data.Digits, 300, drop=[0]), 0.94),
    "Four modes": (partial(drawn, data.FourModes, 1000), 0.42),
    "Perturbed": (partial(drawn, data.Perturbed, 1000), 0.43),
}


def shift(n: int, dim: int, changed: int, by: float, rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, n, dim))
    y[:, :changed] += by * rng.choice([-1, 1], changed)
    return x, y


def unequal(rng: Generator) -> Pair:
    x, y = shift(800, 5, 2, 0.35, rng)
    return x[:40], y


def correlated_shift(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 200, 20)) + rng.normal(size=(2, 200, 1))
    return x, y + 0.09 * rng.choice([-1, 1], 20)


def cauchy_shift(rng: Generator) -> Pair:
    x, y = rng.standard_cauchy((2, 200, 10))
    return x, y + 0.2 * rng.choice([-1, 1], 10)


def dense_scale(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 100, 50))
    return x, 1.04 * y


def wild_rows(rng: Generator, dim: int = 5, by: float = 3) -> Pair:
    x, y = rng.normal(size=(2, 300, dim))
    return x, y * np.where(rng.random((300, 1)) < 0.04, by, 1)


def laplace(rng: Generator) -> Pair:
    return rng.normal(size=(100, 5)), rng.laplace(scale=0.5**0.5, size=(100, 5))


def skew(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 300, 3))
    y[:, 0] = (rng.gamma(4, size=300) - 4) / 2
    return x, y


def bump(n: int, dim: int, within: int, share: float, width: float, rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, n, dim))
    moved = rng.random(n) < share
    y[moved, :within] = 0.7 + width * y[moved, :within]
    return x, y


def ripple(rng: Generator) -> Pair:
    x, y = rng.random((300, 1)), rng.random((900, 1))
    return x, y[2 * rng.random(900) < 1 + 0.45 * np.sin(10 * np.pi * y[:, 0])][:300]


def correlation(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 300, 20))
    y[:, 1] = 0.3 * y[:, 0] + 0.91**0.5 * y[:, 1]
    return x, y


def common_factor(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 200, 30))
    return x, 0.94**0.5 * y + 0.06**0.5 * rng.normal(size=(200, 1)) * rng.choice([-1, 1], 30)


def parity(n: int, within: int, share: float, rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, n, 6))
    y[(y[:, :within].prod(1) < 0) & (rng.random(n) < share), 0] *= -1
    return x, y


def chessboard(rng: Generator) -> Pair:
    x, y = rng.random((2, 400, 4))
    black = (4 * y[:, :2]).astype(int).sum(1) % 2 == 1
    moved = black & (rng.random(400) < 0.4)
    y[moved, 0] = 1 - y[moved, 0]
    return x, y


def ring(rng: Generator) -> Pair:
    angle = 2 * np.pi * rng.random((2, 200, 1))
    radius = 1 + np.array([0.05, 0.085])[:, None, None] * rng.normal(size=(2, 200, 1))
    x, y = radius * np.concatenate([np.cos(angle), np.sin(angle)], axis=2)
    return x, y


def clusters(rng: Generator) -> Pair:
    centres, weights = rng.normal(size=(10, 20)), np.array([2.2] + [1] * 9)
    picks = rng.choice(10, 300), rng.choice(10, 300, p=weights / weights.sum())
    x, y = centres[np.stack(picks)] + rng.normal(size=(2, 300, 20))
    return x, y


def counts(rng: Generator) -> Pair:
    rates = np.geomspace(0.05, 5, 30)
    changed = rates * np.exp(0.1 * rng.choice([-1, 1], 30))
    return rng.poisson(rates, (100, 30)) * 1.0, rng.poisson(changed, (100, 30)) * 1.0


@cache
def _table(name: str) -> Pair:
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def _pools(name: str, rng: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, classes = _table(name)
    first, second = np.array_split(rng.permutation(len(rows)), 2)
    return rows[first], rows[second], classes[second]


def fewer_tumours(rng: Generator) -> Pair:
    x, y, benign = _pools("breast_cancer", rng)
    return x[:150], y[(benign == 1) | (rng.random(len(y)) < 0.45)][:150]


def decoupled(rng: Generator) -> Pair:
    x, y, _ = _pools("diabetes", rng)
    y[:70, 5] = rng.permutation(y[:70, 5])
    return x, y


def no_eights(rng: Generator) -> Pair:
    x, y, digit = _pools("digits", rng)
    return x[:300], y[digit != 8][:300]


def mirrored(rng: Generator) -> Pair:
    x, y, _ = _pools("digits", rng)
    y[:35] = y[:35].reshape(-1, 8, 8)[:, :, ::-1].reshape(-1, 64)
    return x[:200], y[:200]


WIDER: dict[str, Problem] = {
    "Shift, d = 1": partial(shift, 200, 1, 1, 0.25),
    "Dense shift, d = 100": partial(shift, 200, 100, 100, 0.055),
    "Dense shift, d = 1,000": partial(shift, 100, 1000, 1000, 0.043),
    "Sparse shift, d = 1,000": partial(shift, 100, 1000, 3, 0.5),
    "Shift, 40 against 800 rows": unequal,
    "Shift of correlated columns": correlated_shift,
    "Cauchy shift": cauchy_shift,
    "Dense scale": dense_scale,
    "A few wild rows": wild_rows,
    "Laplace for Gaussian": laplace,
    "Skew": skew,
    "Bump, d = 1": partial(bump, 300, 1, 1, 0.08, 0.05),
    "Bump, d = 4": partial(bump, 400, 4, 4, 0.05, 0.2),
    "Bump in 2 of 10 columns": partial(bump, 400, 10, 2, 0.08, 0.15),
    "Ripple": ripple,
    "One correlation": correlation,
    "A common factor": common_factor,
    "Parity of three columns": partial(parity, 600, 3, 0.4),
    "Parity of four columns": partial(parity, 1000, 4, 0.55),
    "Chessboard": chessboard,
    "A thicker ring": ring,
    "Cluster weights": clusters,
    "Counts": counts,
    "Breast cancer, fewer tumours": fewer_tumours,
    "Diabetes, a column decoupled": decoupled,
    "Digits without 8": no_eights,
    "Digits, some mirrored": mirrored,
}


def padded(problem: Problem, copies: int, dim: int, rng: Generator) -> Pair:
    """Several draws of a problem as one, beside columns of noise."""
    x, y = map(np.concatenate, zip(*(problem(rng) for _ in range(copies)), strict=True))
    return tuple(np.c_[each, rng.normal(size=(len(each), dim - each.shape[1]))] for each in (x, y))


def one_spread(n: int, dim: int, by: float, rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, n, dim))
    y[:, 0] *= by
    return x, y


def few_correlated(rng: Generator) -> Pair:
    x, y = rng.normal(size=(2, 200, 3))
    y[:, 1] = 0.3 * y[:, 0] + 0.91**0.5 * y[:, 1]
    return x, y


# So that no weight fits just the one width that a kind of change has above.
RESIZED: dict[str, Problem] = {
    "Ripple, d = 12": partial(padded, ripple, 2, 12),
    "Bump in 1 of 40 columns": partial(padded, WIDER["Bump, d = 1"], 2, 40),
    "Skew, d = 30": partial(padded, skew, 1, 30),
    "Chessboard, d = 10": partial(padded, chessboard, 2, 10),
    "Blob, d = 16": partial(padded, FIELD["Blob"][0], 3, 16),
    "Parity of three, d = 14": partial(padded, WIDER["Parity of three columns"], 1, 14),
    "Bump, d = 12": partial(bump, 300, 12, 12, 0.04, 0.4),
    "Wild rows, d = 40": partial(wild_rows, dim=40, by=1.4),
    "Sparse shift, d = 3": partial(shift, 200, 3, 1, 0.3),
    "Dense shift, d = 12": partial(shift, 200, 12, 12, 0.1),
    "Spread, d = 2": partial(one_spread, 200, 2, 1.22),
    "Spread, d = 100": partial(one_spread, 200, 100, 1.35),
    "One correlation, d = 3": few_correlated,
}
