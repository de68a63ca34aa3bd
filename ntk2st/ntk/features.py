"""The gradients of a network on some rows, in a form cheaper than the Jacobian."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ntk2st.networks.fused import inner_products


class Outer(NamedTuple):
    """Linear layers on one input, whose gradient on a row is the outer product of two vectors.

    Attributes:
        inputs: A, the inputs ``(n, d)``, with a column of ones if the layers train a bias.
        gradients: G, the gradients of the score at the layers' outputs, ``(n, k)``.
    """

    inputs: Tensor
    gradients: Tensor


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
        outers = [
            torch.cat([torch.column_stack([values[index] for index in layer]) for layer in layers])
            for layers in self.outers
        ]
        flat = [values[index].to_dense().flatten() for index in self.dense]
        return [*outers, torch.cat([values[0].new_zeros(0), *flat])]


class LayoutMismatch(Exception):
    """Some rows took another route through the network than those before them."""


@dataclass(frozen=True)
class Features:
    """The Jacobian J on some rows. Its kernel is JJᵀ = Σ (AAᵀ)∘(GGᵀ) + DDᵀ.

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
            kernel.addcmul_(*map(inner_products, own, theirs))
        return kernel

    def diagonal(self) -> Tensor:
        """K(x, x), the squared length of each row's gradient, ``(n,)``."""
        lengths = (a.square().sum(1) * g.square().sum(1) for a, g in self.outers)
        return sum(lengths, self.dense.square().sum(1))

    def pull(self, weights: Tensor) -> list[Tensor]:
        """Jᵀv, the rows' gradients summed with weights ``(n,)``, block by block."""
        outers = [gradients.T @ (weights[:, None] * inputs) for inputs, gradients in self.outers]
        return [*outers, weights @ self.dense]

    def push(self, direction: Sequence[Tensor]) -> Tensor:
        """Ju, ``(n,)``, for a direction in the form that `pull` gives."""
        result = self.dense @ direction[-1]
        for (inputs, gradients), block in zip(self.outers, direction, strict=False):
            result += torch.linalg.vecdot(gradients @ block, inputs)
        return result
