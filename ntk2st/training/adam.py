"""Adam through torch's functional form."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.999), 1e-8  # Torch's defaults.


class Adam:
    """The state of `torch.optim.Adam`, handed to the function behind it.

    That class imports torch's compiler, which takes longer than most tests do;
    `benchmarks/shortcuts.py` measures that.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.lr = lr
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = [each.new_zeros((), dtype=torch.float32) for each in self.parameters]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, closure: Callable[[], Tensor]) -> Tensor:
        loss = closure()
        self._update([index for index, each in enumerate(self.parameters) if each.grad is not None])
        return loss

    @torch.no_grad()
    def _update(self, used: list[int]) -> None:
        state: Any = (self.parameters, self._means, self._squares, self._steps)
        parameters, means, squares, steps = ([each[index] for index in used] for each in state)
        adam(
            parameters,
            [each.grad for each in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self.lr,
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )
