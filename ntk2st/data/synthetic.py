"""The synthetic problems of Khurana, Cheng and Cloninger, section 7."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ntk2st.data.samples import Samples
from ntk2st.errors import check_between, check_choice, check_integer
from ntk2st.seeding import Seed

MAX_ENTRIES = 500_000_000


@dataclass(frozen=True, kw_only=True)
class Synthetic(ABC):
    """A pair of distributions that can be drawn from without end. Sizes count one sample.

    Attributes:
        effect: How far Q is from P; at 0 they are equal.
        same: Draw both samples from P.
    """

    dim: int = 20
    effect: float = 0.5
    same: bool = False
    n_train: int = 6000
    n_test: int = 1000
    n_population: int = 10_000

    def __post_init__(self) -> None:
        check_integer("data.dim", self.dim, 2)
        check_between("data.effect", self.effect, -1, 1)
        check_choice("data.same", self.same, (True, False))
        for name, minimum in [("n_train", 1), ("n_test", 1), ("n_population", 0)]:
            check_integer(f"data.{name}", getattr(self, name), minimum, MAX_ENTRIES // self.dim)

    @abstractmethod
    def sample(self, n: int, effect: float, generator: np.random.Generator) -> np.ndarray:
        """``n`` rows of Q at this effect size, and so of P at 0, in float32."""

    def draw(self, seed: Seed) -> tuple[Samples, Samples]:
        train = self._pair(self.n_train, seed.generator("train"))
        return train, self._pair(self.n_test, seed.generator("test"))

    def population(self, seed: Seed) -> Samples | None:
        if self.n_population == 0:
            return None
        return self._pair(self.n_population, seed.generator("population"))

    def _pair(self, n: int, generator: np.random.Generator) -> Samples:
        x = self.sample(n, 0.0, generator)
        return Samples.of(x, self.sample(n, 0.0 if self.same else self.effect, generator))


class Gaussian(Synthetic):
    """P = N(0, I); in Q the first two columns have correlation ``effect``."""

    def sample(self, n: int, effect: float, generator: np.random.Generator) -> np.ndarray:
        rows = generator.standard_normal((n, self.dim), dtype=np.float32)
        return _correlate(rows, effect, sign=1)


class Mixture(Synthetic):
    """P = ½N(0, I) + ½N(0.5·1, I); in Q the first two columns correlate by ±``effect``.

    The sign differs between the modes, so P and Q share their mean and covariance.
    """

    def sample(self, n: int, effect: float, generator: np.random.Generator) -> np.ndarray:
        rows = generator.standard_normal((n, self.dim), dtype=np.float32)
        mode = generator.integers(2, size=n).astype(np.float32)
        _correlate(rows, effect, sign=1 - 2 * mode)
        rows += 0.5 * mode[:, None]
        return rows


def _correlate(rows: np.ndarray, correlation: float, sign: np.ndarray | int) -> np.ndarray:
    """Give the first two of some independent standard columns a correlation, in place."""
    rows[:, 1] = sign * correlation * rows[:, 0] + math.sqrt(1 - correlation**2) * rows[:, 1]
    return rows
