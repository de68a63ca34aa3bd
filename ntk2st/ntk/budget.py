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
_USABLE = 0.6  # The allocator keeps freed blocks that the next ones do not fit into.


class Plan(NamedTuple):
    """Rows in one pass, and rows whose gradients may be kept; each takes half the budget."""

    chunk: int
    held: int


def plan(gradients: Gradients, rows: Tensor, budget: float) -> Plan:
    """Divide ``budget`` bytes for work on rows like these.

    If the plan counts on the factored route, ``gradients`` is told how much it may multiply out.
    """
    check_between("memory_budget", budget, 0)
    parameters, size = list(gradients.network.parameters()), gradients.parameters[0].element_size()
    gradients.max_dense = math.inf
    if gradients.plain and rows.ndim == 2 and all(part.ndim <= 2 for part in parameters):
        # Only linear layers, whose sizes are known without a trial that would cost as much again.
        widths = size * sum(sum(part.shape) for part in parameters)
        return _divide(budget, widths, widths, size)

    whole, activations = (
        sum(part.nbytes for part in gradients.parameters),
        _activations(gradients, rows),
    )
    # An unknown network is checked against its whole gradient, which takes a few copies of one.
    fixed = 0 if gradients.plain else _FEATURE_COPIES * whole
    if fixed + len(rows) * 3 * _per_row(activations, whole) <= _USABLE * budget:
        return _divide(budget, activations, whole, size, fixed)
    trial = gradients(rows[:2])
    gradients.max_dense = trial.dense.shape[1]
    return _divide(budget, activations, max(1, trial.nbytes // len(trial)), size, fixed)


def _per_row(activations: int, features: int) -> int:
    return _ACTIVATION_COPIES * activations + _FEATURE_COPIES * features


def _divide(budget: float, activations: int, features: int, size: int, fixed: int = 0) -> Plan:
    """The plan for rows that each take these bytes, in numbers of this size."""
    per_row, half = _per_row(activations, features), (_USABLE * budget - fixed) / 2
    if half < per_row:
        needed = (fixed + 2 * per_row) / _USABLE
        raise InputError(f"memory_budget is too small: one row needs {needed:,.0f} bytes")
    tile = math.sqrt(half / 4 / _TILE_COPIES / size)
    chunk = max(1, int(min(0.75 * half / per_row, tile, _MAX_CHUNK)))
    return Plan(chunk, max(chunk, int(half // features)))


def _activations(gradients: Gradients, rows: Tensor) -> int:
    """The bytes that autograd keeps for one row."""
    network = gradients.network
    saved: dict[int, tuple[Tensor, int]] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.data_ptr()] = (
            tensor.detach(),
            tensor.nbytes,
        )  # Kept, so no address is reused.
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with gradients.differentiating(rows.device), hooks:
        network(rows[:1].clone())
    for parameter in network.parameters():
        saved.pop(parameter.data_ptr(), None)
    return rows[0].nbytes + sum(nbytes for _, nbytes in saved.values())
