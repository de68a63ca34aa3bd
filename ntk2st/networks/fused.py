"""A faster forward pass of the paired ReLU network over many rows on a CPU.

Tracking scores tens of thousands of rows at every step, and little else takes time. oneDNN applies
the bias and the ReLU while a block of the product is still in registers, and has wide kernels for
processors on which torch's default BLAS has none: about three times faster in all.
"""

import torch
from torch import Tensor, nn

from ntk2st.networks.paired import PairedMLP

_MIN_ROWS = 1024
# The operator behind torch.compile's own linear layers. Builds without oneDNN lack it.
_AVAILABLE = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def can_fuse(network: nn.Module, rows: Tensor) -> bool:
    """Whether `fused_scores` applies, and pays."""
    return (
        _AVAILABLE
        and type(network) is PairedMLP
        and type(network.plus[1]) is nn.ReLU
        and rows.is_cpu
        and rows.dtype == torch.float32
        and len(rows) >= _MIN_ROWS
    )


def fused_scores(network: PairedMLP, rows: Tensor) -> Tensor:
    """What ``network(rows)`` gives, without gradients."""
    features = rows.flatten(1)
    for layer in list(network.shared)[::2]:
        features = _apply(layer, features, "relu")
    plus, minus = (
        _apply(readout, _apply(units, features, "relu"), "none")
        for units, _, readout in (network.plus, network.minus)
    )
    return (plus + minus).squeeze(-1)


def _apply(layer: nn.Module, inputs: Tensor, then: str) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, then, [], "")
