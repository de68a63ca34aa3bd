"""How far a kernel has moved, as an operator on L²(p + q)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Drift(NamedTuple):
    """‖K_t − K_0‖ in operator and Hilbert–Schmidt norm, and the latter over ‖K_0‖."""

    op: float
    fro: float
    rel: float


def shape_drift(current: Tensor, initial: Tensor) -> float:
    """1 − ⟨K_t, K_0⟩/(‖K_t‖‖K_0‖): the drift that no rescaling removes."""
    first, second = (kernel.double() / kernel.double().norm() for kernel in (current, initial))
    return (first - second).square().sum().item() / 2  # The same, and exact near 0.


def drift(current: Tensor, initial: Tensor) -> Drift:
    """Compare two Gram matrices ``(n, n)`` on probes drawn equally from p and q.

    Each probe carries mass 2/n, so the norms do not grow with the number of probes.

    Example:
        >>> drift(4 * torch.eye(4), 2 * torch.eye(4))
        Drift(op=1.0, fro=2.0, rel=1.0)
    """
    difference = current - initial
    size = difference.norm().item()
    if not math.isfinite(size):
        return Drift(math.nan, math.nan, math.nan)
    if size == 0:
        return Drift(0.0, 0.0, 0.0)
    mass = 2 / len(difference)
    largest = torch.linalg.eigvalsh(difference).abs().max().item()
    return Drift(mass * largest, mass * size, (size / initial.norm()).item())
