"""The entries of a `Tape`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ntk2st.ntk.elementwise import Term


class Origin(NamedTuple):
    """What a weight is made of: a parameter itself, or anything computed without the rows.

    Attributes:
        parameters: The trainable ones that it depends on.
        factor: Set if it is just a multiple of its one parameter.
        version: Autograd's count of its changes in place.
    """

    parameters: frozenset[Tensor]
    factor: float | None
    version: int


@dataclass(eq=False)
class Layer:
    """One use of a linear layer or a convolution.

    Attributes:
        weights: Those of the next two that are trained.
        weight: Its weight.
        bias: Its bias, if it has one.
        inputs: What the layer was given, ``(n, ...)``.
        options: A convolution's stride, padding, dilation and groups.
        positions: How many vectors of a row it is applied to.
        gradients: The gradient of each row's score at the layer's output.
    """

    weights: list[Tensor]
    weight: Tensor
    bias: Tensor | None
    inputs: Tensor
    options: dict[str, Any]
    positions: int
    gradients: Tensor = field(init=False, repr=False)

    def receive(self, gradients: Tensor) -> None:
        self.gradients = gradients


@dataclass(eq=False)
class Broadcast:
    """One use of weights by `Term`s, which is reduced at once to their gradients ``(n, size)``."""

    weights: list[Tensor]
    terms: list[Term]
    per_row: list[Tensor] = field(init=False, repr=False)

    def receive(self, gradients: Tensor) -> None:
        self.per_row, self.terms = [term.per_row(gradients) for term in self.terms], []


Call = Layer | Broadcast
