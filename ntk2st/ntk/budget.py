"""How many rows to differentiate at once, and how many rows' gradients to keep."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ntk2st.errors import InputError, check_between
from ntk2st.ntk.gradients import Gradients

DEFAULT_BUDGET = 1 << 30

# Copies alive at the peak of a pass, with room to spare.
_ACTIVATION_COPIES = 6
_FEATURE_COPIES = 4
_TILE_COPIES = 3
_MAX_CHUNK = 2048


class Plan(NamedTuple):
    """Rows in one pass, and rows whose gradients may be kept; each takes half the budget."""

    chunk: int
    held: int


def plan(gradients: Gradients, rows: Tensor, budget: float) -> Plan:
    """Divide ``budget`` bytes for work on rows like these."""
    check_between("memory_budget", budget, 0)
    size = gradients.parameters[0].element_size()
    activations, features = _bytes_per_row(gradients, rows)
    per_row = _ACTIVATION_COPIES * activations + _FEATURE_COPIES * features
    # An unknown network is checked against a whole gradient, which takes a few copies of one.
    fixed = 0 if gradients.plain else 4 * sum(part.nbytes for part in gradients.parameters)
    half = (budget - fixed) / 2
    if half < per_row + 4 * _TILE_COPIES * size:
        needed = fixed + 2 * (per_row + 4 * _TILE_COPIES * size)
        raise InputError(
            f"memory_budget={budget:,.0f} bytes is too small: one row needs {needed:,}"
        )
    tile = math.sqrt(half / 4 / _TILE_COPIES / size)
    chunk = max(1, int(min(0.75 * half / per_row, tile, _MAX_CHUNK)))
    return Plan(chunk, max(chunk, int(half // features)))


def _bytes_per_row(gradients: Gradients, rows: Tensor) -> tuple[int, int]:
    """What a row takes in activations, and in gradients."""
    network, size = gradients.network, gradients.parameters[0].element_size()
    if gradients.plain and all(part.ndim <= 2 for part in network.parameters()) and rows.ndim == 2:
        # Only linear layers, whose sizes are known without a trial that would cost as much again.
        widths = size * sum(sum(part.shape) for part in network.parameters())
        return widths, widths

    saved: dict[int, tuple[Tensor, int]] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.data_ptr()] = (tensor, tensor.nbytes)  # Kept, so no address is reused.
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with gradients.differentiating(rows.device), hooks:
        network(rows[:1].clone())
    for parameter in network.parameters():
        saved.pop(parameter.data_ptr(), None)
    activations = rows[0].nbytes + sum(nbytes for _, nbytes in saved.values())
    saved.clear()
    if gradients.plain:
        return activations, max(1, gradients(rows[:1]).nbytes)
    # Other rows may take the slowest route, so plan for that.
    return activations, sum(part.nbytes for part in gradients.parameters)
