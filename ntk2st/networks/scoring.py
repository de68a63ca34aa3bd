"""Evaluate a network without changing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ntk2st.errors import InputError
from ntk2st.seeding import kept_random_state

_CHUNK_ROWS = 8192
_CHUNK_ENTRIES = 1 << 18


@contextmanager
def observing(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode at the weights' own precision; modes and random state are put back."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with kept_random_state(device), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for module in training:
            module.training = True


def as_rows(rows: Any, name: str) -> Tensor:
    """A user's rows as a tensor, in the dtype and shape that they came in."""
    try:
        tensor = rows.detach() if isinstance(rows, Tensor) else torch.tensor(np.array(rows))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None
    if tensor.ndim == 0 or len(tensor) == 0:
        raise InputError(f"{name} has no rows")
    if not tensor.isfinite().all():
        raise InputError(f"{name} holds NaN or inf")
    return tensor


def as_input(network: nn.Module, rows: Tensor) -> Tensor:
    """The rows on the network's device and, unless they are indices, in its dtype."""
    tensors = chain(network.parameters(), network.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), rows)
    return rows.to(like.device, like.dtype if rows.is_floating_point() else rows.dtype)


def one_per_row(output: Tensor, n: int) -> Tensor:
    """A network's output as ``(n,)``."""
    if not isinstance(output, Tensor) or output.numel() != n:
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"the network must give one score a row, but gave {got} for {n} rows")
    return output.reshape(n)


def score(network: nn.Module, rows: Tensor) -> Tensor:
    """The network's output on each row, ``(n,)``, in chunks that stay in the cache."""
    rows = as_input(network, rows)
    size = min(_CHUNK_ROWS, max(64, _CHUNK_ENTRIES // rows[0].numel()))
    with observing(network, rows.device), torch.no_grad():
        return torch.cat([one_per_row(network(chunk), len(chunk)) for chunk in rows.split(size)])


def score_blind(network: nn.Module, rows: Tensor) -> Tensor:
    """`score` for a permutation test: a row's score cannot depend on where it stands.

    A matrix product rounds its last few rows differently, and position tells the label. So each
    distinct row is scored once, in sorted order.
    """
    flat = np.ascontiguousarray(rows.flatten(1).cpu().numpy())
    keys = flat.view(np.dtype((np.void, flat[0].nbytes))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return score(network, rows[torch.from_numpy(first)]).cpu()[torch.from_numpy(inverse)]
