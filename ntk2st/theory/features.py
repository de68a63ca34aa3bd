"""What the kernel's movement did for the test, measured on rows that were not trained on.

Drift alone is no sign of learning: it is as large when p = q. These quantities are about 0 then.
They are derived in this project.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.samples import Samples
from ntk2st.networks.scoring import as_input, one_per_row, score
from ntk2st.ntk.budget import DEFAULT_BUDGET, plan
from ntk2st.ntk.gradients import Gradients
from ntk2st.ntk.jacobian import gradient
from ntk2st.ntk.layers import layers

_FOLDS = 8  # Their pairs then have an eighth more variance than those of single rows.
_NODES = 8  # Of the quadrature along the path of the weights.


def _chunk(gradients: Gradients, rows: Tensor) -> int:
    """How many rows an ordinary backward pass may take at once."""
    return plan(gradients, as_input(gradients.network, rows), DEFAULT_BUDGET).chunk


def statistic_gradient(gradients: Gradients, samples: Samples, size: int) -> list[Tensor]:
    """∇_θT on these rows, ``size`` at a time, for each trainable parameter."""
    rows = as_input(gradients.network, samples.rows)
    weights = (samples.measure * samples.labels).to(gradients.parameters[0])
    total = [torch.zeros_like(parameter) for parameter in gradients.parameters]
    with gradients.differentiating(rows.device):
        for chunk, own in zip(rows.split(size), weights.split(size), strict=True):
            value = one_per_row(gradients.network(chunk.clone()), len(chunk)) @ own
            for whole, part in zip(total, gradient(value, gradients.parameters), strict=True):
                whole += part
    return total


def squared_mmd(network: nn.Module, samples: Samples) -> float:
    """An unbiased ⟨f*, K f*⟩ = ‖E_p∇f − E_q∇f‖², the squared MMD of the network's kernel.

    It is the mean of g_A·g_B over pairs of disjoint folds of the rows, with g = ∇_θT on each.
    """
    gradients, count = Gradients(network), min(_FOLDS, samples.n_x, samples.n_y)
    if count < 2:
        return math.nan
    total = [torch.zeros_like(parameter) for parameter in gradients.parameters]
    products = total[0].new_zeros(())
    with gradients.once(products.device):
        size = _chunk(gradients, samples.rows)
        for fold in range(count):
            rows = Samples.of(samples.x[fold::count], samples.y[fold::count])
            for earlier, part in zip(total, statistic_gradient(gradients, rows, size), strict=True):
                products += (earlier * part).sum()
                earlier += part
    return 2 * products.item() / (count * (count - 1))


def held_out_statistic(network: nn.Module, samples: Samples) -> tuple[float, float]:
    """T and its standard error, in which a group of rows counts as one draw."""
    scores = score(network, samples.rows).cpu().double()
    centred = torch.cat([side - side.mean() for side in scores.split([samples.n_x, samples.n_y])])
    terms = np.bincount(samples.design.groups, centred * samples.measure * samples.labels)
    unbiased = samples.design.smaller / max(1, samples.design.smaller - 1)
    return stats.statistic(scores, samples.n_x).item(), math.sqrt(unbiased * terms @ terms)


def statistic_by_layer(
    initial: nn.Module, final: nn.Module, samples: Samples
) -> dict[str, tuple[float, float]]:
    """Each layer's part of the change in T; and what K_0 would make of the same change of weights.

    The first is ∫∇_θT·dθ along the straight line between the weights, the integrated gradient of
    Sundararajan, Taly and Yan (2017). It holds for any optimiser, and sums to the change. The
    second is ∇_θT(θ_0)·Δθ.
    """
    moving = deepcopy(final)
    gradients = Gradients(moving)
    size = _chunk(gradients, samples.rows)
    ends = [[p.detach() for p in net.parameters() if p.requires_grad] for net in (initial, final)]
    steps = [last - first for first, last in zip(*ends, strict=True)]

    def slopes(position: float) -> np.ndarray:
        for parameter, first, step in zip(gradients.parameters, ends[0], steps, strict=True):
            parameter.detach().copy_(first + position * step)
        found = statistic_gradient(gradients, samples, size)
        return np.array([(a * b).sum().item() for a, b in zip(found, steps, strict=True)])

    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    parts = np.stack([weights / 2 @ [slopes((node + 1) / 2) for node in nodes], slopes(0.0)])
    number = {parameter: index for index, parameter in enumerate(gradients.parameters)}
    return {
        name: tuple(parts[:, [number[each] for each in own]].sum(1).tolist())
        for name, own in layers(moving).items()
    }


def input_sensitivity(network: nn.Module, rows: Tensor) -> Tensor:
    """The mean of (∂f/∂x_j)² times the variance of x_j, in the shape of a row.

    That is the diagonal of the average gradient outer product (Radhakrishnan, Beaglehole, Pandit
    and Belkin, 2024), for inputs in units of their own spread.
    """
    gradients, rows = Gradients(network), as_input(network, rows)
    total = torch.zeros_like(rows[0])
    with gradients.differentiating(rows.device):
        for chunk in rows.split(_chunk(gradients, rows)):
            inputs = chunk.clone().requires_grad_()
            slopes: Sequence[Tensor] = gradient(gradients.network(inputs.clone()).sum(), [inputs])
            total += slopes[0].square().sum(0)
    return (total / len(rows) * rows.var(0)).cpu().double()
