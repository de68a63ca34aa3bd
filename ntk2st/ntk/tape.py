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

from ntk2st.errors import InputError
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
    def __init__(self, parameters: Sequence[Tensor], n: int, copy_inputs: bool) -> None:
        super().__init__()
        self.tracked, self.n, self.copy_inputs = set(parameters), n, copy_inputs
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
        kept = inputs.clone() if self.copy_inputs else inputs
        self.calls.append(Call(kept, weight, bias, options, gradients=tap))
        return output + tap


def record(
    network: nn.Module, parameters: Sequence[Tensor], rows: Tensor, trusted: bool
) -> tuple[list[Call], list[Tensor]]:
    """Run the network forward and back.

    Unless it is ``trusted`` to keep row i at index i, a second pass checks that it does.

    Returns:
        The layer calls that reach the score, and the parameters that they do not fully explain.
    """
    with _Recorder(parameters, len(rows), copy_inputs=not trusted) as recorder:
        output = network(rows)
    scores = one_per_row(output, len(rows))
    if not trusted:
        _check_independent(network, rows, scores)
    if not scores.requires_grad:
        return [], []

    taps = [call.gradients for call in recorder.calls]
    found = torch.autograd.grad(
        scores.sum(), [*taps, *parameters], allow_unused=True, retain_graph=not trusted
    )
    reached = zip(parameters, found[len(taps) :], strict=True)
    unexplained = {parameter for parameter, gradient in reached if gradient is not None}
    calls, live_taps = [], []
    for call, tap, gradients in zip(recorder.calls, taps, found, strict=False):
        if gradients is not None:
            call.gradients = gradients
            calls.append(call)
            live_taps.append(tap)
    if calls and not trusted:
        for call in _misaligned(scores, calls, live_taps):
            unexplained.update((call.weight, call.bias))  # type: ignore[arg-type]
    return calls, [parameter for parameter in parameters if parameter in unexplained]


def _misaligned(scores: Tensor, calls: list[Call], taps: list[Tensor]) -> list[Call]:
    """The calls whose first axis has the length of the batch but is not the batch.

    Weighting score i by s_i must multiply slice i of the gradients by s_i, and nothing else.
    """
    weights = 1 + torch.rand(len(scores), generator=torch.Generator().manual_seed(0))
    weights = weights.to(scores)
    wrong = []
    for call, weighted in zip(calls, torch.autograd.grad(scores, taps, weights), strict=True):
        expected = call.gradients.reshape(len(scores), -1) * weights[:, None]
        if not close(weighted.reshape_as(expected), expected):
            wrong.append(call)
    return wrong


def _check_independent(network: nn.Module, rows: Tensor, scores: Tensor) -> None:
    alone = one_per_row(network(rows[-1:].clone()), 1).detach()
    if (alone - scores[-1]).abs() > 1e-2 * scores.detach().abs().max() + 1e-4:
        raise InputError(
            "the network's score for a row depends on the other rows of the batch, or is random "
            "in evaluation mode, so it has no kernel"
        )


def close(actual: Tensor, expected: Tensor) -> bool:
    """Equal but for rounding, relative to the size of the whole."""
    slack = 100 * torch.finfo(expected.dtype).eps
    return bool((actual - expected).norm() <= slack * expected.norm())
