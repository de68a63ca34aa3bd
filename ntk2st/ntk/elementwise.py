"""Operations that broadcast a weight over the rows: norms' gains, layer scales, class tokens."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

PRODUCTS = {torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__}
_SUMS = {torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__}
COPIES = {Tensor.expand, Tensor.expand_as, Tensor.repeat}
_BY_CHANNEL = {F.batch_norm, F.group_norm}
_NORMS = {*_BY_CHANNEL, F.layer_norm, F.rms_norm}
_signature = cache(inspect.signature)


class Term(NamedTuple):
    """A part ``weight.view(shape) * multiplier()`` of an operation's output."""

    weight: Tensor
    shape: Sequence[int]
    multiplier: Callable[[], Tensor] | None = None

    def spans_rows(self, output: Tensor, n: int) -> bool:
        """Whether the output has ``n`` rows, and each of them sees the whole weight."""
        if not output.ndim or len(output) != n or output.dtype != self.weight.dtype:
            return False
        shape = self._padded(output)
        fits = all(own in (1, size) for own, size in zip(shape, output.shape, strict=True))
        return fits and shape[0] == 1

    def per_row(self, gradients: Tensor) -> Tensor:
        """The weight's gradient on each row, ``(n, size)``, from that at the output."""
        product = gradients * self.multiplier() if self.multiplier else gradients
        summed = product.sum_to_size(len(product), *self._padded(product)[1:])
        return summed.reshape(len(product), -1)

    def _padded(self, output: Tensor) -> list[int]:
        return [1] * (output.ndim - len(self.shape)) + list(self.shape)


def terms(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Term]:
    """A term for each argument that could be a weight; none for an unknown operation."""
    if func in COPIES:
        return [Term(args[0], args[0].shape)]
    if func in _NORMS:
        given = _signature(func).bind(*args, **kwargs).arguments
        if given.get("training"):
            return []
        weight, bias = given.pop("weight", None), given.pop("bias", None)
        places = [1] * (given["input"].ndim - 2) if func in _BY_CHANNEL else []
        parts = ((weight, partial(func, **given)), (bias, None))
        return [Term(part, [*part.shape, *places], by) for part, by in parts if part is not None]
    if kwargs or len(args) != 2 or not all(isinstance(each, Tensor) for each in args):
        return []
    if func in _SUMS:
        return [Term(each, each.shape) for each in args]
    if func in PRODUCTS:
        return [Term(own, own.shape, other.detach) for own, other in (args, args[::-1])]
    return []
