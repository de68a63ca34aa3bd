"""The gradients of a network on some rows, in a form cheaper than the Jacobian."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ntk2st.networks.fused import inner_products

_BLOCK = 1 << 20  # Numbers in a temporary product: it then stays in the cache.
_BAND = 64  # Vectors on the short side of a product that still runs at full speed.
_WRITING = 3  # A multiplication that writes a gradient out costs about this many of the others.


class Outer(NamedTuple):
    """Layers on one input, whose gradient on a row is Σ_t g_t·a_tᵀ over their positions t.

    Attributes:
        inputs: A, the inputs or a convolution's patches, ``(n, positions, d)``, with a column of
            ones if that stands for the bias.
        gradients: G, the gradients of the score at the layers' outputs, ``(n, positions, k)``.
    """

    inputs: Tensor
    gradients: Tensor

    def add_gram(self, other: "Outer", kernel: Tensor) -> None:
        """Add these layers' kernel between the two sets of rows, by the cheaper of two ways."""
        (n, s, d), (m, t, k) = self.inputs.shape, other.gradients.shape
        if s == t == 1:
            pairs = zip(self, other, strict=True)
            kernel.addcmul_(*(inner_products(own[:, 0], theirs[:, 0]) for own, theirs in pairs))
        elif n * s * m * t * (d + k) < _WRITING * (n * s + m * t + n * m) * d * k:
            self._add_ghost(other, kernel)
        else:
            self._add_multiplied_out(other, kernel)

    def _add_ghost(self, other: "Outer", kernel: Tensor) -> None:
        """Σ_st (a_is·a_jt)(g_is·g_jt), as in ghost clipping (Li, Tramèr et al., 2022)."""
        s, (m, t) = self.inputs.shape[1], other.inputs.shape[:2]
        size, symmetric = max(1, _BLOCK // (s * m * t)), other is self
        if symmetric:  # Narrow bands leave out most of what is under the diagonal.
            size = min(size, math.ceil(_BAND / s))
        for start in range(0, len(kernel), size):
            stop, left = start + size, start if symmetric else 0
            inputs, gradients = (
                inner_products(theirs[left:].flatten(0, 1), own[start:stop].flatten(0, 1))
                for own, theirs in zip(self, other, strict=True)
            )
            summed = inputs.mul_(gradients).view(m - left, t, -1).sum(1)
            tile = summed.view(m - left, -1, s).sum(2)
            kernel[start:stop, left:] += tile.T
            if symmetric:
                kernel[stop:, start:stop] += tile[size:]

    def _add_multiplied_out(self, other: "Outer", kernel: Tensor) -> None:
        """From the gradients themselves, for a few output units at a time."""
        size = max(1, _BLOCK // (max(kernel.shape) * self.inputs.shape[2]))
        parts = (each.gradients.split(size, dim=2) for each in (self, other))
        for own, theirs in zip(*parts, strict=True):
            first = (own.mT @ self.inputs).flatten(1)
            second = first if other is self else (theirs.mT @ other.inputs).flatten(1)
            kernel += inner_products(first, second)

    def diagonal(self) -> Tensor:
        """The squared length of each row's gradient, ``(n,)``."""
        inputs, gradients = (
            part.square().sum(2, keepdim=True) if part.shape[1] == 1 else part @ part.mT
            for part in self
        )
        return (inputs * gradients).sum((1, 2))


class Layout(NamedTuple):
    """Which parameters went where, by their numbers.

    Attributes:
        outers: For each `Outer`, for each of its layers, the weight and any bias.
        dense: The rest, in the order of their columns.
    """

    outers: list[list[list[int]]]
    dense: list[int]

    def arrange(self, values: Sequence[Tensor]) -> list[Tensor]:
        """A tensor for each parameter, brought into the shapes that `Features.pull` gives."""

        def matrix(layer: list[int]) -> Tensor:
            return torch.cat([values[index].reshape(len(values[index]), -1) for index in layer], 1)

        outers = [torch.cat([matrix(layer) for layer in layers]) for layers in self.outers]
        flat = [values[index].to_dense().flatten() for index in self.dense]
        return [*outers, torch.cat([values[0].new_zeros(0), *flat])]


class LayoutMismatch(Exception):
    """Some rows took another route through the network than those before them."""


@dataclass(frozen=True)
class Features:
    """The Jacobian J on some rows. Its kernel JJᵀ is DDᵀ plus that of each `Outer`.

    Attributes:
        outers: The layers kept in factored form.
        dense: D, the gradients of all other parameters, ``(n, p)``.
        layout: Only features of one layout can be multiplied.
    """

    outers: list[Outer]
    dense: Tensor
    layout: Layout

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + sum(part.nbytes for outer in self.outers for part in outer)

    def gram(self, other: "Features") -> Tensor:
        """The kernel between these rows and the other's, ``(n, m)``."""
        if self.layout != other.layout:
            raise LayoutMismatch
        kernel = inner_products(self.dense, other.dense)
        for own, theirs in zip(self.outers, other.outers, strict=True):
            own.add_gram(theirs, kernel)
        return kernel

    def diagonal(self) -> Tensor:
        """K(x, x), the squared length of each row's gradient, ``(n,)``."""
        return sum(map(Outer.diagonal, self.outers), self.dense.square().sum(1))

    def dense_of(self, numbers: Sequence[int], parameters: Sequence[Tensor]) -> list[Tensor]:
        """The columns of D for those of these parameters that it has."""
        sizes = [parameters[number].numel() for number in self.layout.dense]
        blocks = dict(zip(self.layout.dense, self.dense.split(sizes, dim=1), strict=False))
        return [blocks[number] for number in numbers if number in blocks]

    def gradient(self, row: int, number: int, parameters: Sequence[Tensor]) -> Tensor:
        """One row's gradient in the parameter of this number, flat."""
        own = self.only([number], parameters)
        products = [(gradients[row].T @ inputs[row]).flatten() for inputs, gradients in own.outers]
        return torch.cat([*products, own.dense[row]])

    def only(self, numbers: Sequence[int], parameters: Sequence[Tensor]) -> "Features":
        """The gradients in the parameters of these numbers, to be used for `gram`."""
        outers = []
        for (inputs, gradients), layers in zip(self.outers, self.layout.outers, strict=True):
            sizes = [len(parameters[layer[0]]) for layer in layers]
            for (weight, *bias), own in zip(layers, gradients.split(sizes, dim=2), strict=True):
                width = parameters[weight][0].numel()
                start = 0 if weight in numbers else width
                stop = width + sum(each in numbers for each in bias)
                if start < stop:
                    outers.append(Outer(inputs[..., start:stop].contiguous(), own.contiguous()))
        dense = torch.cat([self.dense[:, :0], *self.dense_of(numbers, parameters)], dim=1)
        return Features(outers, dense, self.layout)

    def pull(self, weights: Tensor) -> Iterator[Tensor]:
        """Jᵀv, the rows' gradients summed with weights ``(n,)``, block by block."""
        for inputs, gradients in self.outers:
            yield gradients.flatten(0, 1).T @ (weights[:, None, None] * inputs).flatten(0, 1)
        yield weights @ self.dense

    def push(self, direction: Sequence[Tensor]) -> Tensor:
        """Ju, ``(n,)``, for a direction in the form that `pull` gives."""
        result = self.dense @ direction[-1]
        for (inputs, gradients), block in zip(self.outers, direction, strict=False):
            result += torch.linalg.vecdot((gradients @ block).flatten(1), inputs.flatten(1))
        return result
