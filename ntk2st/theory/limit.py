"""The initial kernel K₀ against its limit K∞: Bowman and Montúfar's Assumption 3.6."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntk2st.errors import InputError, check_integer
from ntk2st.networks.isolation import isolated
from ntk2st.networks.scoring import as_rows
from ntk2st.ntk import empirical_ntk


@isolated()
def softplus_limit(rows: Tensor, nodes: int = 64) -> Tensor:
    """K∞ of `ntk2st.networks.shallow_softplus`, by Gauss–Hermite quadrature. Derived here.

        K∞(x, x′) = 1 + E[ω(u)ω(v)] + (x·x′ + 1)·E[ω′(u)ω′(v)]

    ω is the softplus, and (u, v) is centred Gaussian with covariance x·x′ + 1 and variances
    ‖x‖² + 1 and ‖x′‖² + 1.

    Args:
        rows: ``(n, ...)``, each flattened.
        nodes: Quadrature nodes on each of the two axes. A longer row needs more: about ‖x‖²
            of them keep the error under 1%.

    Returns:
        The kernel on all pairs of rows, ``(n, n)``, in float64.
    """
    from scipy.special import roots_hermitenorm

    check_integer("nodes", nodes, 2, 2000)
    points, weights = map(torch.from_numpy, roots_hermitenorm(nodes))
    weights = weights / math.sqrt(2 * math.pi)
    flat = as_rows(rows, "rows").double().reshape(len(rows), -1)
    covariance = flat @ flat.T + 1
    kernel = torch.empty_like(covariance)
    for i, j in zip(*np.triu_indices(len(rows)), strict=True):
        # With z and z′ independent, u = spread·z and v = shared·z + own·z′.
        spread = covariance[i, i].sqrt()
        shared = covariance[i, j] / spread
        own = (covariance[j, j] - shared**2).clamp(min=0).sqrt()
        u, v = spread * points, shared * points[:, None] + own * points
        values = (weights * F.softplus(u)) @ F.softplus(v) @ weights
        slopes = (weights * u.sigmoid()) @ v.sigmoid() @ weights
        kernel[i, j] = kernel[j, i] = 1 + values + covariance[i, j] * slopes
    return kernel


def average_kernel(networks: Iterable[nn.Module], x1: Tensor, x2: Tensor | None = None) -> Tensor:
    """The mean kernel of some networks: K∞, nearly, if they are wide and independently drawn.

    The rows are as for `ntk2st.empirical_ntk`. One network is held at a time.
    """
    total, count = torch.zeros((), dtype=torch.float64, device="cpu"), 0
    for network in networks:
        total, count = total + empirical_ntk(network, x1, x2).double(), count + 1
    if not count:
        raise InputError("networks is empty, so there is no kernel to average")
    return total / count


@isolated()
def squared_kernel_distance(first: Tensor, second: Tensor) -> float:
    """An unbiased estimate of ‖K − K′‖² in L²(ρ⊗ρ), from Gram matrices ``(n, n)`` on one sample.

    The diagonal is left out, because a row and itself are not an independent pair. BM assume
    that a width of Ω̃(1/ε²) brings ‖K₀ − K∞‖² below ε (appendix E).

    Example:
        >>> squared_kernel_distance(torch.tensor([[9.0, 2.0], [2.0, 9.0]]), torch.zeros(2, 2))
        4.0
    """
    check_integer("the number of rows", len(first), 2)
    apart = ~torch.eye(len(first), dtype=torch.bool)
    return (first.cpu().double() - second.cpu().double())[apart].square().mean().item()
