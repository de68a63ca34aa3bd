"""How many directions of a network matter: appendix A of Bowman and Montúfar (BM).

BM measure with the probability ρ = (p + q)/2 and halve the loss, while KCC measure with p + q.
`to_bm` and `to_kcc` convert; everything else here is in BM's units.
"""

import math
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ntk2st.errors import InputError, check_between, check_choice
from ntk2st.networks.isolation import isolated

Value = TypeVar("Value", float, Tensor)

_BM_OVER_KCC = {"time": 2.0, "eigenvalue": 0.5, "squared_norm": 0.5}


class CoveringBounds(NamedTuple):
    """Bounds on the natural logarithm of a covering number."""

    lower: float
    upper: float


def to_bm(value: Value, quantity: str) -> Value:
    """A ``"time"``, ``"eigenvalue"`` or ``"squared_norm"`` of KCC in BM's units.

    For balanced classes, t_BM = 2t and σ = λ/2, and squared norms halve. Derived here.

    Example:
        The exponent of a mode's decay is the same in both:

        >>> to_bm(3.0, "eigenvalue") * to_bm(5.0, "time")
        15.0
    """
    check_choice("quantity", quantity, _BM_OVER_KCC)
    return value * _BM_OVER_KCC[quantity]


def to_kcc(value: Value, quantity: str) -> Value:
    """The inverse of `to_bm`."""
    return value / to_bm(1.0, quantity)


def fisher_spectrum(gram: Tensor) -> Tensor:
    """The eigenvalues σ of G/n, descending, ``(n,)``, for a Gram matrix ``(n, n)``.

    They estimate those of the kernel's operator on L²(ρ), whose non-zero ones are also those of
    the Fisher matrix M = E[∇f∇fᵀ]. Any that rounding alone could explain is set to 0.
    """
    eigenvalues = torch.linalg.eigvalsh(gram.double() / len(gram)).cpu().flip(0)
    rounding = len(gram) * torch.finfo(gram.dtype).eps * eigenvalues[0]
    return torch.where(eigenvalues > rounding, eigenvalues, 0.0)


def effective_rank(eigenvalues: Tensor, epsilon: float) -> int:
    """p̃(M, ε), the number of eigenvalues above ε (BM, appendix A). It is at most tr M/ε.

    Example:
        >>> effective_rank([9.0, 1.0, 0.2], 1.0)
        1
    """
    check_between("epsilon", epsilon, 0)
    return int((_spectrum(eigenvalues) > epsilon).sum())


def log_covering_bounds(
    eigenvalues: Tensor, radius: float, epsilon: float, gamma: float = 0.25
) -> CoveringBounds:
    """Bounds on log N, for N the balls of radius ε in L²(ρ) that cover the linearised network.

    The class x ↦ ∇f(x; θ₀)·v with ‖v‖ ≤ R is an ellipsoid whose half-axes, in units of ε, are
    a_i = (R/ε)√σ_i. With H = Σ_{a_i > 1} log a_i (BM, Lemmas A.4 to A.6 and Theorem A.7),

        H ≤ log N ≤ H + #{a_i ≥ 1 − γ}·log(3/γ).

    Args:
        eigenvalues: σ, the spectrum of the Fisher matrix, ``(modes,)``.
        radius: R, how far the parameters may move.
        epsilon: ε, the scale of the cover.
        gamma: γ, between 0 and ½. Corollary A.8 takes ¼.
    """
    check_between("gamma", gamma, 0, 0.5)
    half_axes = _half_axes(eigenvalues, radius, epsilon)
    volume = half_axes.clamp(min=1).log().sum().item()
    long_axes = int((half_axes >= 1 - gamma).sum())
    return CoveringBounds(volume, volume + long_axes * math.log(3 / gamma))


def covering_dimension(eigenvalues: Tensor, radius: float, epsilon: float) -> int:
    """p̃(M^½, 3ε/4R), which is the order of log N up to logarithms (BM, Corollary A.8).

    The arguments are those of `log_covering_bounds`.
    """
    return effective_rank(_half_axes(eigenvalues, radius, epsilon), 3 / 4)


def _half_axes(eigenvalues: Tensor, radius: float, epsilon: float) -> Tensor:
    check_between("radius", radius, 0)
    check_between("epsilon", epsilon, 0)
    return radius / epsilon * _spectrum(eigenvalues).sqrt()


@isolated()
def _spectrum(eigenvalues: Tensor) -> Tensor:
    spectrum = torch.as_tensor(eigenvalues, dtype=torch.float64)
    if spectrum.ndim != 1 or not (spectrum.isfinite() & (spectrum >= 0)).all():
        raise InputError("eigenvalues must be a vector of finite numbers, none of them negative")
    return spectrum
