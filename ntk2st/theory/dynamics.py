"""Training with the kernel frozen at time zero (KCC section 4.3).

Everything is in L²(p + q), a measure of mass 2, and time is the learning rate times the steps.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ntk2st.errors import InputError
from ntk2st.networks.isolation import isolated
from ntk2st.networks.scoring import check_real
from ntk2st.ntk.nystrom import positive_eigenpairs


def as_float64(values: Any, name: str) -> Tensor:
    """Numbers, a list, an array or a tensor as a float64 tensor on the CPU, without NaN."""
    check_real(values, name)
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, dtype=float))
    tensor: Tensor = values.detach().cpu().double()
    if tensor.isnan().any():
        raise InputError(f"{name} holds NaN")
    return tensor


def per_mode(eigenvalues: Any, values: Any, name: str) -> tuple[Tensor, Tensor]:
    """A spectrum and one finite number for each of its modes."""
    spectrum, others = as_float64(eigenvalues, "eigenvalues"), as_float64(values, name)
    if spectrum.ndim != 1 or spectrum.shape != others.shape:
        shapes = f"{tuple(spectrum.shape)} and {tuple(others.shape)}"
        raise InputError(f"eigenvalues and {name} must be vectors of one length, got {shapes}")
    if not (spectrum.isfinite().all() and others.isfinite().all()):
        raise InputError(f"eigenvalues and {name} must be finite")
    return spectrum, others


def learned(eigenvalues: Tensor, t: Tensor | float, lr: Tensor | float | None = None) -> Tensor:
    """How much of each mode is learned by each time, ``(*t.shape, modes)``.

    That is 1 − exp(−tλ) for gradient flow, and 1 − (1 − ηλ)^(t/η) for full-batch steps of size
    η = ``lr``. Given the rate of each step, it is 1 − Π(1 − η_k λ) over the steps that come
    nearest to t. A mode whose eigenvalue is not positive is never learned.
    """
    times = as_float64(t, "t")[..., None]
    if (times < 0).any():
        raise InputError("t must not be negative")
    if lr is None:
        # 1 − exp(−x) loses every digit at the small x where detection happens.
        share = -torch.expm1(-times * eigenvalues)
    elif (rates := as_float64(lr, "lr")).ndim == 0:
        share = 1 - (1 - rates * eigenvalues) ** (times / rates).round()
    else:
        left = torch.ones_like(times * eigenvalues)
        for rate, middle in zip(rates, rates.cumsum(0) - rates / 2, strict=True):
            left *= (1 - rate * eigenvalues).where(middle < times, 1.0)
        share = 1 - left
    return share.where(eigenvalues > 0, 0.0)


def zero_time_statistic(eigenvalues: Tensor, energies: Tensor, t: Tensor | float) -> Tensor:
    """T̄(t) = Σ e_ℓ (1 − exp(−tλ_ℓ)), the population statistic under K_0 (KCC Lemma 4.4).

    Args:
        eigenvalues: The spectrum of the kernel operator, ``(modes,)``, in any order.
        energies: The squared projections of f* on its eigenfunctions. Estimates may be negative.
        t: A time, or a tensor of times.

    Returns:
        A float64 tensor of the shape of ``t``.

    Example:
        A mode with eigenvalue zero is never learned:

        >>> zero_time_statistic([1.0, 0.0], [0.5, 0.25], torch.tensor([0.0, 50.0])).tolist()
        [0.0, 0.5]
    """
    eigenvalues, energies = per_mode(eigenvalues, energies, "energies")
    return learned(eigenvalues, t) @ energies


def zero_time_output(
    eigenvalues: Tensor, coefficients: Tensor, eigenfunctions: Tensor, t: Tensor | float
) -> Tensor:
    """ū(x, t) = Σ (1 − exp(−tλ_ℓ)) c_ℓ u_ℓ(x), the output under K_0 (KCC Prop. 4.3).

    Args:
        eigenvalues: ``(modes,)``.
        coefficients: The projections c_ℓ of f*, ``(modes,)``.
        eigenfunctions: Their values u_ℓ(x) on some rows, ``(n, modes)``.
        t: A time, or a tensor of times.

    Returns:
        ``(*t.shape, n)``.
    """
    eigenvalues, coefficients = per_mode(eigenvalues, coefficients, "coefficients")
    return (learned(eigenvalues, t) * coefficients) @ as_float64(eigenfunctions, "eigenfunctions").T


class Spectrum(NamedTuple):
    """The positive modes of a kernel on a labelled sample, by descending eigenvalue.

    Attributes:
        eigenvalues: ``(modes,)``.
        coefficients: The plug-in projections ĉ_ℓ of the labels.
        extension: ``(n, modes)``; K(x, X) times this is u_ℓ(x).
    """

    eigenvalues: Tensor
    coefficients: Tensor
    extension: Tensor

    @property
    def energies(self) -> Tensor:
        """The plug-in energies ĉ_ℓ². They are biased: at full rank they sum to 2, even if p = q."""
        return self.coefficients.square()


@isolated()
def weighted_spectrum(gram: Tensor, labels: Tensor) -> Spectrum:
    """The eigenpairs of A = DGD, with D² the rows' mass under p + q. Derived in this project.

    Args:
        gram: The kernel on the sample, ``(n, n)``.
        labels: +1 for a row of P and −1 for a row of Q, in any order.
    """
    solver = gram.device if isinstance(gram, Tensor) and gram.is_cuda else "cpu"
    gram, labels = as_float64(gram, "gram"), as_float64(labels, "labels")
    if set(labels.flatten().tolist()) != {1.0, -1.0} or gram.shape != (len(labels),) * 2:
        raise InputError("labels must hold both +1 and -1, one for each row of a square gram")
    root = torch.where(labels > 0, (labels > 0).sum(), (labels < 0).sum()).double().rsqrt()
    eigenvalues, vectors = positive_eigenpairs(root[:, None] * gram * root, solver=solver)
    return Spectrum(eigenvalues, (root * labels) @ vectors, root[:, None] * vectors / eigenvalues)


class FrozenPrediction(NamedTuple):
    """ũ on new rows ``(*t.shape, m)``, and its statistic on the training sample ``t.shape``."""

    prediction: Tensor
    t_train: Tensor


@isolated()
def frozen_kernel_prediction(
    gram: Tensor,
    labels: Tensor,
    cross_gram: Tensor,
    t: Tensor | float,
    lr: Tensor | float | None = None,
) -> FrozenPrediction:
    """What training on this very sample would give if the kernel never moved. Derived here.

    Args:
        gram: K_0 on the training rows, ``(n, n)``.
        labels: Their labels, ±1.
        cross_gram: K_0 between new rows and the training rows, ``(m, n)``.
        t: A time, or a tensor of times.
        lr: The size of the full-batch steps, or of each ``(steps,)``; gradient flow if left out.
    """
    spectrum = weighted_spectrum(gram, labels)
    share = learned(spectrum.eigenvalues, t, lr)
    weights = (share * spectrum.coefficients) @ spectrum.extension.T
    return FrozenPrediction(
        weights @ as_float64(cross_gram, "cross_gram").T, share @ spectrum.energies
    )


def linear_one_step_statistic(w_half: Tensor, mu_p: Tensor, mu_q: Tensor, lr: float) -> float:
    """T = (η/M²)(M‖m‖² + ‖Wm‖²) after one step of f = aᵀ(Wx + b)/M (KCC section 3.1, corrected).

    Args:
        w_half: W̃, ``(M/2, d)``; the network starts from W = [W̃; W̃].
        mu_p: The mean of p. Only m = ``mu_p`` − ``mu_q`` matters.
        mu_q: The mean of q.
        lr: The step size η.
    """
    half = as_float64(w_half, "w_half")
    shift, width = as_float64(mu_p, "mu_p") - as_float64(mu_q, "mu_q"), 2 * len(half)
    return float(lr / width**2 * (width * shift.square().sum() + 2 * (half @ shift).square().sum()))
