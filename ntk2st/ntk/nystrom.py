"""The modes of a kernel from its values at a few landmark rows (Williams and Seeger, 2001)."""

from collections.abc import Callable

import torch
from torch import Tensor

from ntk2st.errors import InputError

MAX_LANDMARKS = 8192  # Their matrix and the solver's copy of it then take 1 GB.
# Eigenvalues under this share of the largest are rounding, for a kernel of each precision.
FLOAT32_CUT, FLOAT64_CUT = 1e-7, 1e-12


def positive_eigenpairs(
    matrix: Tensor, cut: float = FLOAT64_CUT, solver: torch.device | str = "cpu"
) -> tuple[Tensor, Tensor]:
    """The eigenpairs of a symmetric matrix above rounding, largest first, in float64 on the CPU."""
    if not matrix.isfinite().all():
        raise InputError("the network's kernel is NaN or infinite, so it has no modes")
    values, vectors = (each.cpu() for each in torch.linalg.eigh(matrix.to(solver).double()))
    kept = values > cut * values[-1:].clamp(min=0)
    return values[kept].flip(0), vectors[:, kept].flip(1)


def feature_map(gram: Tensor, cut: float = FLOAT64_CUT) -> Tensor:
    """W ``(landmarks, rank)``: the features K(x, landmarks)·W have the kernel as inner product."""
    values, vectors = positive_eigenpairs(gram, cut)
    return vectors / values.sqrt()


def nystrom(
    gram: Tensor, second_moment: Callable[[Tensor], Tensor], cut: float = FLOAT64_CUT
) -> tuple[Tensor, Tensor, Tensor]:
    """The principal axes of the `feature_map`, which are the kernel operator's modes.

    Args:
        gram: The kernel on the landmarks.
        second_moment: From the feature map to ∫φφᵀ under the operator's measure.
        cut: See `FLOAT64_CUT`.

    Returns:
        The eigenvalues ``(modes,)``, the feature map, and the matrix ``(rank, modes)`` that takes
        features to eigenfunctions of unit norm.
    """
    weights = feature_map(gram, cut)
    eigenvalues, axes = positive_eigenpairs(second_moment(weights), cut)
    return eigenvalues, weights, axes / eigenvalues.sqrt()
