"""One forward and one backward pass that record what each linear layer and convolution saw.

The layers compute with detached weights. Autograd therefore reaches a parameter only if the
network also uses it in some other way, and so tells for itself where the record is incomplete.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ntk2st.networks.scoring import one_per_row

_LINEAR = ("input", "weight", "bias")
_CONVOLUTION = (*_LINEAR, "stride", "padding", "dilation", "groups")
_SIGNATURES: dict[object, tuple[str, ...]] = {
    F.linear: _LINEAR,
    F.conv1d: _CONVOLUTION,
    F.conv2d: _CONVOLUTION,
    F.conv3d: _CONVOLUTION,
}


@dataclass(eq=False)
class Call:
    """One use of a layer.

    Attributes:
        inputs: What the layer was given, ``(n, ...)``.
        weight: Its weight, trainable or not.
        bias: Its bias, if it has one.
        options: A convolution's stride, padding, dilation and groups.
        gradients: The gradient of each row's score at the layer's output.
    """

    inputs: Tensor
    weight: Tensor
    bias: Tensor | None
    options: dict[str, Any]
    gradients: Tensor = field(repr=False)


class _Recorder(TorchFunctionMode):
    def __init__(self, parameters: Sequence[Tensor], n: int) -> None:
        super().__init__()
        self.tracked, self.n = set(parameters), n
        self.calls: list[Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _SIGNATURES or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        options = dict(zip(_SIGNATURES[func], args, strict=False)) | kwargs
        inputs, weight, bias = (options.pop(name, None) for name in _LINEAR)
        batched = 2 <= weight.ndim <= inputs.ndim and len(inputs) == self.n
        if not batched or self.tracked.isdisjoint((weight, bias)):
            return func(*args, **kwargs)

        constants = (part.detach() if part in self.tracked else part for part in (weight, bias))
        output = func(inputs, *constants, **options)
        # The gradient of this zero is that of the output, whatever is done to it in place later.
        tap = output.new_zeros(()).expand_as(output).requires_grad_()
        self.calls.append(Call(inputs, weight, bias, options, gradients=tap))
        return output + tap


def record(
    network: nn.Module, parameters: Sequence[Tensor], rows: Tensor
) -> tuple[list[Call], list[Tensor]]:
    """Run the network forward and back.

    Returns:
        The layer calls that reach the score, and the parameters that they do not fully explain.
    """
    with _Recorder(parameters, len(rows)) as recorder:
        output = network(rows)
    scores = one_per_row(output, len(rows))
    if not scores.requires_grad:
        return [], []

    taps = [call.gradients for call in recorder.calls]
    found = torch.autograd.grad(scores.sum(), [*taps, *parameters], allow_unused=True)
    calls = []
    for call, gradients in zip(recorder.calls, found, strict=False):
        if gradients is not None:
            call.gradients = gradients
            calls.append(call)
    reached = zip(parameters, found[len(taps) :], strict=True)
    return calls, [parameter for parameter, gradient in reached if gradient is not None]
