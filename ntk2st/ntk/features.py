"""The gradients of a network on some rows, in a form cheaper than the Jacobian."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Outer(NamedTuple):
    """A linear layer, whose gradient on a row is the outer product of two vectors.

    Attributes:
        inputs: A, the layer's inputs ``(n, d)``, with a column of ones if it trains a bias.
        gradients: G, the gradients of the score at the layer's outputs, ``(n, k)``.
    """

    inputs: Tensor
    gradients: Tensor


@dataclass(frozen=True)
class Features:
    """Per-row gradients whose inner products are the kernel, K = Σ (AAᵀ)∘(GGᵀ) + JJᵀ.

    Attributes:
        outers: The layers kept in factored form.
        dense: J, the gradients of all other parameters, ``(n, p)``.
        layout: Which parameters went where. Only features of one layout can be multiplied.
    """

    outers: list[Outer]
    dense: Tensor
    layout: tuple[object, ...]

    def __len__(self) -> int:
        return len(self.dense)

    def gram(self, other: "Features") -> Tensor:
        """The kernel between these rows and the other's, ``(n, m)``."""
        kernel = self.dense @ other.dense.T
        for own, theirs in zip(self.outers, other.outers, strict=True):
            kernel.addcmul_(own.inputs @ theirs.inputs.T, own.gradients @ theirs.gradients.T)
        return kernel
