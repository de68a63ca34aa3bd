"""Turn a recorded pass into per-row gradients, without differentiating again."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntk2st.networks.shallow import as_shallow, with_ones
from ntk2st.ntk.features import Features, Layout, LayoutMismatch, Outer
from ntk2st.ntk.jacobian import vectorised
from ntk2st.ntk.tape import Call, record


def factored(
    network: nn.Module, parameters: Sequence[Tensor], rows: Tensor, max_dense: float
) -> Features:
    """The gradients on these rows, each parameter by the cheapest route that is right for it.

    A linear layer used once on one vector a row stays factored. Convolutions, layers applied
    along a sequence and shared layers are multiplied out from the record. The rest go through
    `vectorised`.
    """
    calls, unexplained = record(network, parameters, rows)
    number: dict[Tensor | None, int] = {
        parameter: index for index, parameter in enumerate(parameters)
    }
    uses: dict[Tensor | None, list[Call]] = {}
    for call in calls:
        for part in (call.weight, call.bias):
            if part in number:
                uses.setdefault(part, []).append(call)
    for parameter in unexplained:
        uses.pop(parameter, None)

    # Layers that read the same inputs, as paired units do, share one product AAᵀ.
    shared: dict[tuple[Tensor, bool], list[Call]] = {}
    for call in calls:
        if uses.get(call.weight) == [call] and _stays_factored(call):
            with_bias = uses.get(call.bias) == [call]
            shared.setdefault((call.inputs, with_bias), []).append(call)
            del uses[call.weight]
            if with_bias:
                del uses[call.bias]

    if sum(part.numel() for part in (*uses, *unexplained) if part is not None) > max_dense:
        raise LayoutMismatch
    with torch.no_grad():
        outers = [_outer(*key, group) for key, group in shared.items()]
        blocks = [_multiplied_out(parameter, group) for parameter, group in uses.items()]
    if unexplained:
        blocks.append(vectorised(network, unexplained, rows))
    layout = Layout(
        outers=[
            [[number[part] for part in (call.weight, call.bias)[: 1 + bias]] for call in group]
            for (_, bias), group in shared.items()
        ],
        dense=[number[part] for part in (*uses, *unexplained)],
    )
    dense = torch.cat(blocks, dim=1) if blocks else parameters[0].new_zeros(len(rows), 0)
    return Features(outers, dense, layout)


def shallow_features(network: nn.Module, rows: Tensor) -> Features:
    """The same for a network that `is_shallow`, in closed form."""
    weights, inputs = as_shallow(network), with_ones(rows)
    units = (inputs @ weights.hidden.T).relu_()
    outer = Outer(inputs, units.sign().mul_(weights.readout))
    return Features([outer], with_ones(units), Layout([], []))


def _stays_factored(call: Call) -> bool:
    """Whether the call is linear on one vector a row, and its factors beat their product."""
    weight = call.weight
    one_vector = weight.ndim == 2 and call.inputs[0].numel() == weight.shape[1]
    return one_vector and sum(weight.shape) < weight.numel()


def _outer(inputs: Tensor, with_bias: bool, calls: list[Call]) -> Outer:
    inputs = inputs.detach().flatten(1)
    gradients = torch.cat([call.gradients.flatten(1) for call in calls], dim=1)
    return Outer(with_ones(inputs) if with_bias else inputs, gradients)


def _multiplied_out(parameter: Tensor | None, calls: list[Call]) -> Tensor:
    """One parameter's gradient on each row, ``(n, size)``, summed over its uses."""
    first, *others = (
        _weight_gradient(call) if call.weight is parameter else _bias_gradient(call)
        for call in calls
    )
    return sum(others, first)


def _bias_gradient(call: Call) -> Tensor:
    gradients = call.gradients if call.weight.ndim == 2 else call.gradients.movedim(1, -1)
    summed = gradients.reshape(len(gradients), -1, gradients.shape[-1]).sum(1)
    is_scalar = call.bias is not None and call.bias.numel() == 1
    return summed.sum(1, keepdim=True) if is_scalar else summed


def _weight_gradient(call: Call) -> Tensor:
    n, (outputs, inputs) = len(call.inputs), call.weight.shape[:2]
    if call.weight.ndim == 2:
        gradients, vectors = (
            call.gradients.reshape(n, -1, outputs),
            call.inputs.reshape(n, -1, inputs),
        )
        product = gradients.mT * vectors if vectors.shape[1] == 1 else gradients.mT @ vectors
        return product.reshape(n, -1)
    groups = call.options.get("groups", 1)
    gradients, patches = call.gradients.reshape(n, groups, outputs // groups, -1), _patches(call)
    # The patches are a view, which a product copies: a filter's size times the input's.
    size = max(1, n // call.weight[0, 0].numel())
    products = [
        part @ seen.reshape(len(part), groups, -1, part.shape[-1]).mT
        for part, seen in zip(gradients.split(size), patches.split(size), strict=True)
    ]
    return torch.cat(products).reshape(n, -1)


def _patches(call: Call) -> Tensor:
    """What a convolution's filter sees at each position, ``(n, channels, *filter, *positions)``."""
    sizes = call.weight.shape[2:]

    def per_axis(value: int | Sequence[int]) -> Sequence[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * (len(sizes) // len(values))

    strides = per_axis(call.options.get("stride", 1))
    dilations = per_axis(call.options.get("dilation", 1))
    spans = [dilation * (size - 1) + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    padding = call.options.get("padding", 0)
    if padding == "same":
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [(margin, margin) for margin in per_axis(0 if padding == "valid" else padding)]

    patches = F.pad(call.inputs, [side for margin in reversed(margins) for side in margin])
    for axis, (span, stride, dilation) in enumerate(zip(spans, strides, dilations, strict=True)):
        patches = patches.unfold(2 + axis, span, stride)[..., ::dilation]
    positions = range(2, 2 + len(sizes))
    return patches.permute(0, 1, *(axis + len(sizes) for axis in positions), *positions)
