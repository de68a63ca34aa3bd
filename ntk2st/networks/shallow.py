"""The paper's own network, one hidden ReLU layer, with its gradients written out.

Its matrices are so small that autograd's bookkeeping costs more than the arithmetic. The kernel
and the batched trainer use this form for it, and tests hold both to what autograd gives.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ntk2st.networks.fused import is_paired_relu


class Shallow(NamedTuple):
    """f = a·relu(W[x; 1]) + c, for one network or, with a leading axis, for many.

    Attributes:
        hidden: W, ``(..., width, d + 1)``, whose last column is the bias.
        readout: a, ``(..., 1, width)``.
        bias: c, ``(..., 1)``.
    """

    hidden: Tensor
    readout: Tensor
    bias: Tensor


def is_shallow(network: nn.Module) -> bool:
    """Whether `as_shallow` describes a plain network and all of its training."""
    if not is_paired_relu(network) or network.shared:
        return False
    return [parameter.requires_grad for parameter in network.parameters()] == [True] * 7


@torch.no_grad()
def as_shallow(network: nn.Module) -> Shallow:
    """A copy of the network's weights."""
    (plus, _, add), (minus, _, subtract) = network.plus, network.minus  # type: ignore[misc]
    weights, biases = torch.cat([plus.weight, minus.weight]), torch.cat([plus.bias, minus.bias])
    readout = torch.cat([add.weight, subtract.weight], dim=1)
    return Shallow(torch.column_stack([weights, biases]), readout, add.bias.clone())


def with_ones(rows: Tensor) -> Tensor:
    """Flat rows ``(..., d)`` with a 1 appended, for the bias."""
    return nn.functional.pad(rows, (0, 1), value=1.0)
