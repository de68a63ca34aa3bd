"""Antisymmetric initialisation of any architecture."""

import math
from contextlib import nullcontext
from copy import deepcopy

from torch import Tensor, nn

from ntk2st.errors import InputError
from ntk2st.networks.isolation import isolated
from ntk2st.networks.scoring import is_plain
from ntk2st.seeding import kept_random_state


class Antisymmetric(nn.Module):
    """The scaled difference of two copies of a module; see `antisymmetric`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.plus = deepcopy(module)
        self.minus = deepcopy(module)
        self.training = module.training
        self.plain = is_plain(module)

    def forward(self, rows: Tensor) -> Tensor:
        # Both halves get the same input and the same dropout masks, or they would not cancel.
        with nullcontext() if self.plain else kept_random_state(rows.device):
            plus = self.plus(rows.clone())
        return (plus - self.minus(rows)) / math.sqrt(2)


@isolated()
def antisymmetric(module: nn.Module) -> nn.Module:
    """Make (f − f′)/√2 from two separately trained copies of ``module``.

    The output starts at exactly zero, while the gradients do not: the initial NTK is that of
    ``module``, which is itself left alone. See Bowman and Montúfar (2022), appendix B.

    Example:
        >>> import torch
        >>> antisymmetric(torch.nn.Linear(3, 1))(torch.ones(2, 3)).tolist()
        [[0.0], [0.0]]
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("module has lazy parameters; call it on a batch first to create them")
    try:
        return Antisymmetric(module)
    except RuntimeError as error:
        raise InputError(
            f"module cannot be copied, as when it is pruned by hooks: {error}"
        ) from None
