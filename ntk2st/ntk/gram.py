"""The kernel matrix of a network."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from ntk2st.errors import InputError
from ntk2st.networks.scoring import as_input, as_rows, is_plain, observing
from ntk2st.ntk.factored import features
from ntk2st.ntk.features import Features


def empirical_ntk(net: nn.Module, x1: Tensor, x2: Tensor | None = None) -> Tensor:
    """The neural tangent kernel of ``net`` at its current weights.

    Args:
        net: Any module that gives one score a row, each from that row alone. It is evaluated
            in evaluation mode, and left as it was. Frozen parameters do not count.
        x1: Rows ``(n, ...)``.
        x2: Rows ``(m, ...)``; ``x1`` if left out.

    Returns:
        K[i, j] = ∇f(x1[i])·∇f(x2[j]), ``(n, m)``, in the network's dtype.

    Example:
        >>> empirical_ntk(nn.Linear(1, 1), torch.tensor([[1.0], [2.0]])).tolist()
        [[2.0, 3.0], [3.0, 5.0]]
    """
    gradients = Gradients(net)
    first = gradients(as_input(net, as_rows(x1, "x1")))
    return first.gram(first if x2 is None else gradients(as_input(net, as_rows(x2, "x2"))))


class Gradients:
    """Takes per-row gradients at a network's current weights, whatever the gradient mode."""

    def __init__(self, network: nn.Module) -> None:
        parameters = list(network.parameters())
        if any(parameter.is_inference() for parameter in parameters):
            with torch.inference_mode(False):
                network = deepcopy(network)
            parameters = list(network.parameters())
        self.network, self.plain = network, is_plain(network)
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        if not self.parameters:
            raise InputError("the network has no trainable parameter, so it has no kernel")
        if not self.plain:
            _refuse_batch_statistics(network)

    def __call__(self, rows: Tensor) -> Features:
        """The gradients on rows that went through `as_input`."""
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            observing(self.network, rows.device, self.plain),
        ):
            return features(self.network, self.parameters, rows.clone(), self.plain)


def _refuse_batch_statistics(network: nn.Module) -> None:
    for name, module in network.named_modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.running_mean is None:
            raise InputError(
                f"layer {name!r} is a BatchNorm without running statistics: it mixes rows, so "
                "the network has no kernel"
            )
