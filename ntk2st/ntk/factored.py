"""Turn a recorded pass into per-row gradients, without differentiating again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn import functional as F

from ntk2st.networks.shallow import as_shallow, with_ones
from ntk2st.ntk.calls import Broadcast, Call, Layer
from ntk2st.ntk.features import Features, Layout, LayoutMismatch, Outer
from ntk2st.ntk.jacobian import vectorised
from ntk2st.ntk.tape import Tape

_CACHED = 1 << 20  # Numbers that a step may work on and stay in the cache.


class Group(NamedTuple):
    """Layers that read the same inputs, as paired units do, and so share one product AAᵀ."""

    layers: list[Layer]
    with_bias: bool

    @property
    def size(self) -> int:
        """The numbers in one row's factors."""
        first, outputs = self.layers[0], sum(len(layer.weight) for layer in self.layers)
        return first.positions * (first.weight[0].numel() + self.with_bias + outputs)


def routes(tape: Tape, parameters: Sequence[Tensor]) -> tuple[list[Group], list[Tensor]]:
    """The layers that stay factored, and the parameters whose gradients are written out."""
    uses = Counter(
        parameter
        for call in tape.calls
        for weight in call.weights
        for parameter in tape.origins[weight].parameters
    )
    uses.update(2 * tape.unexplained)

    def sole_use(weight: Tensor | None) -> Tensor | None:
        origin = None if weight is None else tape.origins.get(weight)
        if origin is None or origin.factor is None:
            return None
        (parameter,) = origin.parameters
        return parameter if uses[parameter] == 1 else None

    groups: dict[tuple[object, bool], Group] = {}
    for call in tape.calls:
        if isinstance(call, Layer) and (own := sole_use(call.weight)) is not None and _pays(call):
            bias = sole_use(call.bias)
            unscaled = bias is call.bias and own is call.weight
            with_bias = unscaled and bias is not None and bias.shape == own.shape[:1]
            key = (call.inputs if own.ndim == 2 else call, with_bias)
            groups.setdefault(key, Group([], with_bias)).layers.append(call)
            del uses[own]
            if bias is not None and with_bias:
                del uses[bias]
    return list(groups.values()), [each for each in parameters if each in uses]


def factored(
    network: nn.Module,
    parameters: Sequence[Tensor],
    rows: Tensor,
    max_dense: float,
    verify: bool = False,
) -> tuple[Features, list[Tensor]]:
    """The gradients on these rows, each parameter by the cheapest route that is right for it.

    A linear layer or convolution that is used once stays factored, if that is smaller. The other
    recorded weights are multiplied out. The rest go through `vectorised`, and are returned too.
    For ``verify``, see `Tape.backward`.
    """
    # A checkpointed block would be run again off the record, and both passes back be wrong alike.
    with disable_saved_tensors_hooks("checkpointing") if verify else nullcontext():
        tape = Tape(network, parameters, rows.clone())
    groups, written = routes(tape, parameters)
    sizes = [each.numel() for each in written]
    if sum(sizes) > max_dense:
        raise LayoutMismatch
    tape.backward(verify)

    number = {parameter: index for index, parameter in enumerate(parameters)}
    outers = [
        [
            [
                number[own]
                for each in layer.weights[: 1 + bias]
                for own in tape.origins[each].parameters
            ]
            for layer in layers
        ]
        for layers, bias in groups
    ]
    layout = Layout(outers, [number[each] for each in written])
    dense = parameters[0].new_zeros(len(rows), sum(sizes))
    columns = dict(zip(written, dense.split(sizes, dim=1), strict=False))
    if tape.unexplained:
        blocks = vectorised(network, tape.unexplained, rows)
        widths = [each.numel() for each in tape.unexplained]
        for parameter, block in zip(tape.unexplained, blocks.split(widths, dim=1), strict=True):
            columns.pop(parameter).copy_(block)
    # Each call is let go as soon as it is used, so that the record and the result take turns.
    with torch.no_grad():
        while tape.calls:
            _write_out(tape, tape.calls.pop(), columns)
        factors = [_outer(tape, groups.pop(0)) for _ in outers]
    return Features(factors, dense, layout), tape.unexplained


def shallow_features(network: nn.Module, rows: Tensor) -> Features:
    """The same for a network that `is_shallow`, in closed form."""
    weights, inputs = as_shallow(network), with_ones(rows)
    units = (inputs @ weights.hidden.T).relu_()
    outer = Outer(inputs[:, None], units.sign().mul_(weights.readout)[:, None])
    return Features([outer], with_ones(units), Layout([], []))


def _pays(call: Layer) -> bool:
    """Whether the factors of the weight's gradient are smaller than their product."""
    factors = call.positions * (len(call.weight) + call.weight[0].numel())
    return factors < call.weight.numel() and call.options.get("groups", 1) == 1


def _outer(tape: Tape, group: Group) -> Outer:
    first = group.layers[0]
    n, gradients = len(first.inputs), []
    inputs = first.inputs.detach()
    if first.weight.ndim > 2:
        inputs = _patches(first).reshape(n, -1, first.positions).mT
    inputs = inputs.reshape(n, first.positions, -1)
    for layer in group.layers:
        own = layer.gradients if layer.weight.ndim == 2 else layer.gradients.movedim(1, -1)
        factor = tape.origins[layer.weight].factor or 0.0
        gradients.append((own if factor == 1 else factor * own).reshape(n, first.positions, -1))
    return Outer(
        F.pad(inputs, (0, 1), value=1.0) if group.with_bias else inputs.contiguous(),
        torch.cat(gradients, dim=2) if gradients[1:] else gradients[0].contiguous(),
    )


def _write_out(tape: Tape, call: Call, columns: dict[Tensor, Tensor]) -> None:
    """Add a call's part to the gradients ``(n, size)`` of those parameters that have columns."""
    for index, weight in enumerate(call.weights):
        origin = tape.origins[weight]
        if not (wanted := [each for each in origin.parameters if each in columns]):
            continue
        if isinstance(call, Broadcast):
            block = call.per_row[index]
        else:
            block = _weight_gradient(call) if weight is call.weight else _bias_gradient(call)
        if origin.factor is not None:
            columns[wanted[0]].add_(block, alpha=origin.factor)
            continue
        for rows, parts in _pulled_back(weight, wanted, block):
            for parameter, part in zip(wanted, parts, strict=True):
                if part is not None:
                    columns[parameter][rows] += part.reshape(len(part), -1)


def _pulled_back(
    weight: Tensor, parameters: list[Tensor], block: Tensor
) -> Iterator[tuple[slice, Sequence[Tensor | None]]]:
    """From a weight's gradients to those of what it is made of, as a resized position embedding."""
    size = max(1, _CACHED // sum(map(torch.numel, parameters)))
    for start in range(0, len(block), size):
        rows = slice(start, start + size)
        slopes = block[rows].reshape(-1, *weight.shape)
        yield (
            rows,
            torch.autograd.grad(
                weight,
                parameters,
                slopes,
                retain_graph=True,
                allow_unused=True,
                is_grads_batched=True,
            ),
        )


def _bias_gradient(call: Layer) -> Tensor:
    gradients = call.gradients if call.weight.ndim == 2 else call.gradients.movedim(1, -1)
    summed = gradients.reshape(len(gradients), -1, gradients.shape[-1]).sum(1)
    is_scalar = call.bias is not None and call.bias.numel() == 1
    return summed.sum(1, keepdim=True) if is_scalar else summed


def _weight_gradient(call: Layer) -> Tensor:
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


def _patches(call: Layer) -> Tensor:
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
