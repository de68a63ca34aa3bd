"""Per-row gradients by differentiating, for parameters that the factored path cannot explain."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from ntk2st.networks.scoring import one_per_row


def jacobian(network: nn.Module, parameters: Sequence[Tensor], rows: Tensor) -> list[Tensor]:
    """The gradient of each row's score, as one ``(n, size)`` block for each parameter."""
    try:
        blocks = _vectorised(network, parameters, rows)
    except RuntimeError:  # vmap refuses recurrent layers, and branching on the data.
        return _row_by_row(network, parameters, rows)
    return blocks or _row_by_row(network, parameters, rows)


def _vectorised(network: nn.Module, parameters: Sequence[Tensor], rows: Tensor) -> list[Tensor]:
    """The Jacobian by ``torch.func``, or nothing if that would miss a use of a parameter."""
    number = {parameter: index for index, parameter in enumerate(parameters)}
    # Each attribute once: functional_call cannot put back one that it swapped under two names.
    slots = {
        name: number[parameter]
        for prefix, module in network.named_modules()
        for name, parameter in module.named_parameters(prefix, False, remove_duplicate=False)
        if parameter in number
    }

    def score(values: list[Tensor], row: Tensor) -> Tensor:
        swapped = {name: values[index] for name, index in slots.items()}
        return functional_call(network, swapped, (row[None].clone(),), tie_weights=False).sum()

    values = [parameter.detach() for parameter in parameters]
    # A module that holds a parameter outside its attributes, as in a list, keeps the original.
    trial = score(values, rows[0])
    if trial.requires_grad:
        missed = torch.autograd.grad(trial, parameters, allow_unused=True)
        if any(gradient is not None for gradient in missed):
            return []
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        gradients = vmap(grad(score), in_dims=(None, 0))(values, rows)
    return [gradient.reshape(len(rows), -1) for gradient in gradients]


def _row_by_row(network: nn.Module, parameters: Sequence[Tensor], rows: Tensor) -> list[Tensor]:
    blocks = [parameter.new_zeros(len(rows), parameter.numel()) for parameter in parameters]
    # cuDNN differentiates recurrent layers in training mode only.
    with torch.backends.cudnn.flags(enabled=False):
        for index, row in enumerate(rows):
            score = one_per_row(network(row[None].clone()), 1)
            if score.requires_grad:
                gradients = torch.autograd.grad(score, parameters, materialize_grads=True)
                for block, gradient in zip(blocks, gradients, strict=True):
                    block[index] = gradient.to_dense().flatten()
    return blocks
