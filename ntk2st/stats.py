"""The loss, the statistic and the p-value, each defined once.

Scores are shaped ``(..., n)``: the first ``n_x`` entries of the last axis belong to the sample
of P, the rest to the sample of Q. Leading axes are independent networks or moments in training.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ntk2st.errors import InputError, check_between, check_choice, check_integer

MAX_PERMUTATIONS = 1_000_000
STUDY_PERMUTATIONS = 100  # As in the studies of Khurana, Cheng and Cloninger.
_CHUNK_ENTRIES = 1 << 22  # Relabellings are held 32 MB at a time.


def labels(n_x: int, n_y: int) -> Tensor:
    """+1 for each row of P, then −1 for each row of Q, in float64."""
    return torch.cat([torch.ones(n_x), -torch.ones(n_y)]).double()


def measure(n_x: int, n_y: int) -> Tensor:
    """Each row's mass under p + q, a measure of total mass 2: 1/n_x on P and 1/n_y on Q."""
    return torch.from_numpy(np.repeat([1 / n_x, 1 / n_y], [n_x, n_y]))


def balance(n_x: int, n_y: int) -> Tensor:
    """The row weights of `loss`: they average 1, and give both samples the same total."""
    return measure(n_x, n_y) * ((n_x + n_y) / 2)


def loss(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The paper's loss, ½[mean_P (f − 1)² + mean_Q (f + 1)²].

    On the whole sample, with its `labels` and `balance`, this is that formula. On a random batch
    of rows it is an unbiased estimate of it, whichever classes the batch happens to hold, and for
    samples of equal size it is ``MSELoss``.

    Example:
        >>> loss(torch.zeros(5), labels(2, 3), balance(2, 3))
        tensor(1.0000, dtype=torch.float64)
    """
    return (weights * (scores - targets).square()).mean(-1)


def logistic_loss(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The logistic loss, for ablations, scaled to the slope and curvature of `loss` at zero."""
    return (2 * weights * torch.nn.functional.softplus(-2 * targets * scores)).mean(-1)


Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
LOSSES: dict[str, Loss] = {"squared": loss, "logistic": logistic_loss}


def statistic(scores: Tensor, n_x: int) -> Tensor:
    """T, the mean score on P minus the mean score on Q.

    Example:
        >>> statistic(torch.tensor([3.0, 1.0, 0.5]), n_x=2).item()
        1.5
    """
    return scores[..., :n_x].mean(-1) - scores[..., n_x:].mean(-1)


def pvalue(observed: Tensor, null: Tensor, tolerance: Tensor | float = 0.0) -> Tensor:
    """(1 + #{T_b ≥ T}) / (B + 1), where a draw within ``tolerance`` of T ties with it.

    Args:
        observed: The statistic under the true labels, ``(...)``.
        null: The statistic under B other labellings, ``(..., B)``.
        tolerance: The rounding error of the statistic, ``(...)``.
    """
    if not (observed.isfinite().all() and null.isfinite().all()):
        raise InputError("the statistic is NaN or infinite, so there is no p-value")
    at_least = (null >= (observed - tolerance).unsqueeze(-1)).sum(-1)
    return (1 + at_least).double() / (1 + null.shape[-1])


def rate_interval(successes: ArrayLike, trials: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The exact 95% interval of Clopper and Pearson for a rejection rate."""
    from scipy.special import betaincinv

    k, n = np.asarray(successes), np.asarray(trials)
    low, high = betaincinv(k, n - k + 1, 0.025), betaincinv(k + 1, n - k, 0.975)
    return np.where(k == 0, 0.0, low), np.where(k == n, 1.0, high)


def permutations_for(alpha: float) -> int:
    """999, or for a small alpha enough for ten draws to be expected beyond the threshold.

    With fewer, their luck would often decide the verdict.
    """
    check_between("alpha", alpha, 0, 1)
    return max(999, math.ceil(min(10 / alpha, MAX_PERMUTATIONS)) - 1)


def usual_permutations(usual: int, alpha: float) -> int:
    """A protocol's ``usual`` number, unless no p-value could then reach alpha."""
    enough = permutations_for(alpha)
    return usual if 1 / (usual + 1) <= alpha else enough


def smallest_pvalue(log_labellings: float, draws: int, mirrored: bool = False) -> float:
    """About the least that `pvalue` can be; if ``mirrored``, a labelling ties with its opposite."""
    return min(1.0, max((1 + mirrored) * math.exp(-log_labellings), 1 / (draws + 1)))


def log_divisions(n_x: int, n_y: int) -> float:
    """The logarithm of the number of ways to divide rows into samples of these sizes."""
    return math.lgamma(n_x + n_y + 1) - math.lgamma(n_x + 1) - math.lgamma(n_y + 1)


class Permuted(NamedTuple):
    """What a permutation test finds, in float64: ``(...)``, ``(...)`` and ``(..., B)``."""

    statistic: Tensor
    pvalue: Tensor
    null: Tensor


@dataclass(frozen=True)
class PermutationTest:
    """The exact permutation test of the mean difference of fixed scores.

    Attributes:
        alpha: The level: reject when the p-value is at most this.
        n_permutations: How many relabellings to draw. If there are no more than this, all of
            them are used once.
        alternative: ``"greater"``, since training makes T positive, or ``"two-sided"`` for |T|.
    """

    alpha: float = 0.05
    n_permutations: int = 999
    alternative: str = "greater"

    def __post_init__(self) -> None:
        check_between("alpha", self.alpha, 0, 1)
        check_integer("n_permutations", self.n_permutations, 1, MAX_PERMUTATIONS)
        check_choice("alternative", self.alternative, ("greater", "two-sided"))

    def floor(self, n_x: int, n_y: int) -> float:
        """About the smallest p-value that the test can give on so many rows."""
        mirrored = self.alternative == "two-sided" and n_x == n_y
        return smallest_pvalue(log_divisions(n_x, n_y), self.n_permutations, mirrored)

    def reaches(self, floor: float) -> bool:
        """Whether a test whose smallest p-value is ``floor`` can reject."""
        return floor * (1 - 1e-9) <= self.alpha

    def out_of_reach(self, floor: float, found: float = 1.0) -> tuple[str, ...]:
        """A sentence on why it cannot; none if it can, or if the p-value ``found`` shows so."""
        if self.reaches(min(floor, found)):
            return ()
        few = not self.reaches(1 / (self.n_permutations + 1))
        cause = "There are too few permutations" if few else "The samples are too small"
        return (
            f"{cause} to ever reach alpha {self.alpha:g}: however much the samples differ, the "
            f"p-value stays at about {floor:.2g} or above.",
        )

    def __call__(self, scores: Tensor, n_x: int, generator: np.random.Generator) -> Permuted:
        """Test scores ``(..., n)`` whose making saw none of these rows' labels."""
        n = scores.shape[-1]
        if not 0 < n_x < n:
            raise InputError(f"both samples need held-out rows, got {n_x} and {n - n_x}")
        # Splits that tie on paper differ by the scores' rounding, and by that of the sums.
        rounding = max(2 * torch.finfo(scores.dtype).eps, 1e-13)
        scores = scores.detach().cpu().double()
        tolerance = rounding * scores.abs().amax(-1)
        scores = scores - scores.mean(-1, keepdim=True)

        observed = statistic(scores, n_x)
        chunks = relabellings(n_x, n - n_x, self.n_permutations, generator)
        null = torch.cat([scores @ contrasts.T for contrasts in chunks], dim=-1)
        if self.alternative == "two-sided":
            observed, null = observed.abs(), null.abs()
        return Permuted(observed, pvalue(observed, null, tolerance), null)


def relabellings(
    n_x: int, n_y: int, count: int, generator: np.random.Generator
) -> Iterator[Tensor]:
    """Other ways to divide the rows, as chunks ``(b, n)`` of contrasts 1/n_x and −1/n_y.

    A contrast times the scores is T under that labelling. They are ``count`` random draws, or
    every division but the true one if that makes no more than ``count``.
    """
    n = n_x + n_y
    size = max(1, _CHUNK_ENTRIES // n)
    # C(n, k) is slow for large k, and already past MAX_PERMUTATIONS at k = 12.
    if math.comb(n, min(n_x, n_y, 12)) - 1 <= count:
        divisions = islice(combinations(range(n), n_x), 1, None)
        while chunk := list(islice(divisions, size)):
            contrasts = torch.full((len(chunk), n), -1 / n_y, dtype=torch.float64)
            yield contrasts.scatter_(1, torch.tensor(chunk), 1 / n_x)
    else:
        yield from random_relabellings(n_x, n_y, count, generator)


def random_relabellings(
    n_x: int, n_y: int, count: int, generator: np.random.Generator
) -> Iterator[Tensor]:
    """As `relabellings`, but always ``count`` independent draws."""
    true = (labels(n_x, n_y) * measure(n_x, n_y)).numpy()
    size = max(1, _CHUNK_ENTRIES // len(true))
    for start in range(0, count, size):
        copies = np.tile(true, (min(size, count - start), 1))
        yield torch.from_numpy(generator.permuted(copies, axis=1, out=copies))
