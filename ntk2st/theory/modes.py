"""The spectrum of a network's initial kernel, and how much of f* lies on each mode.

The papers take both as given; these estimates are derived in this project.
"""

from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ntk2st.data.samples import Samples
from ntk2st.networks.isolation import isolated
from ntk2st.networks.scoring import check_real
from ntk2st.ntk import empirical_ntk
from ntk2st.ntk.nystrom import nystrom

_MAX_ROWS = 32_768  # More would add time and hardly any precision.
_CHUNK = 4096


@dataclass(frozen=True)
class Eigenfunctions:
    """Functions u_ℓ(x) = Σ_j K_0(x, landmark_j)·weights[j, ℓ]."""

    network: nn.Module = field(repr=False)
    landmarks: Tensor
    weights: Tensor

    @isolated()
    def __call__(self, rows: Tensor) -> Tensor:
        """Their values on some rows, ``(n, modes)``."""
        return empirical_ntk(self.network, rows, self.landmarks) @ self.weights

    @isolated()
    def project(self, samples: Samples, values: Tensor | None = None) -> Tensor:
        """⟨u_ℓ, g⟩ on these samples, for g given by its values ``(n,)``, or else the labels."""
        weighted = samples.measure * (samples.labels if values is None else values)
        chunks = zip(weighted.split(_CHUNK), samples.rows.split(_CHUNK), strict=True)
        sums = [part @ empirical_ntk(self.network, rows, self.landmarks) for part, rows in chunks]
        return torch.stack(sums).sum(0) @ self.weights


@dataclass(frozen=True)
class Forecast:
    """What the zero-time kernel knows about a problem. Tensors are ``(modes,)``.

    Attributes:
        eigenvalues: λ_ℓ, descending.
        eigenfunctions: u_ℓ, orthonormal on the sample.
        coefficients: c_ℓ, the mean of u_ℓ on P minus that on Q. Its square is biased upward.
        energies: c_ℓ² less its sampling variance, which estimates ⟨u_ℓ, f*⟩² and averages zero
            when p = q. It can be negative.
        energy_error: The standard error of the sum of the energies.
    """

    eigenvalues: Tensor
    eigenfunctions: Eigenfunctions
    coefficients: Tensor
    energies: Tensor
    energy_error: float


@isolated()
def forecast(
    network: nn.Module, samples: Samples, *, landmarks: int = 1536, modes: int = 1000
) -> Forecast:
    """Estimate the modes of K_0 and their energies, before any training.

    Equally many rows of both samples are used, so that the modes depend on the pooled rows and
    not on their labels. The energies are then U-statistics of the labels.

    Args:
        network: At its initial weights. It is copied, into float64.
        samples: As many rows of p and q as there are.
        landmarks: The eigenfunctions are sought in the span of the kernel at this many rows. With
            no more rows than that, or a kernel of no higher rank, nothing is lost.
        modes: The most to keep. The trailing ones are noise, so never over a quarter of the rows.
    """
    check_real(samples.rows, "samples.rows")
    shuffle = torch.Generator().manual_seed(0)  # The first rows of a sorted sample are no sample.
    x, y = (rows[torch.randperm(len(rows), generator=shuffle)] for rows in (samples.x, samples.y))
    network, samples = deepcopy(network).cpu().double(), Samples.of(x, y).head(_MAX_ROWS)
    chosen = samples.head(landmarks).rows
    means: list[Tensor] = []

    def second_moment(weights: Tensor) -> Tensor:
        features = Eigenfunctions(network, chosen, weights)
        moments = [_moments(features, rows) for rows in (samples.x, samples.y)]
        means.extend(first for first, _ in moments)
        return moments[0][1] + moments[1][1]

    eigenvalues, weights, axes = nystrom(empirical_ntk(network, chosen), second_moment)
    kept = slice(min(modes, max(1, len(samples) // 4)))
    eigenvalues, whitening = eigenvalues[kept].clone(), axes[:, kept]

    on_x, on_y = (mean @ whitening for mean in means)
    # Each mode's two mean squares sum to 1, which leaves this for var_p/n + var_q/n.
    variance = (1 - on_x.square() - on_y.square()) / max(1, samples.n_x - 1)
    functions = Eigenfunctions(network, chosen, weights @ whitening)
    energies = (on_x - on_y).square() - variance
    error = (2 * variance @ variance + (4 * variance @ energies).clamp(min=0)).sqrt().item()
    return Forecast(eigenvalues, functions, on_x - on_y, energies, error)


def _moments(features: Eigenfunctions, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of the features on the rows, and the mean of their outer product."""
    rank = features.weights.shape[1]
    first, second = features.weights.new_zeros(rank), features.weights.new_zeros(rank, rank)
    for chunk in rows.split(_CHUNK):
        values = features(chunk)
        first += values.sum(0)
        second.addmm_(values.T, values)
    return first / len(rows), second / len(rows)
