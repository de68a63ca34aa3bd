"""The cells of a study: one protocol for each combination of the values on its axes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from ntk2st.errors import InputError, check_between, check_choice, check_integer
from ntk2st.protocol import Protocol
from ntk2st.seeding import Seed

# In the order of application: a ratio depends on the size.
AXES = ("size", "dim", "effect", "lr", "depth", "ratio", "width")
MAX_CELLS = 10_000


class Cell(NamedTuple):
    """A protocol, and the value on each axis that made it."""

    values: dict[str, Any]
    protocol: Protocol


def cells(protocol: Protocol, grid: Mapping[str, Any]) -> list[Cell]:
    """Every combination of the grid's values. A single value stands for a list of one."""
    for axis in grid:
        check_choice("an axis of the grid", axis, AXES)
    axes = {axis: as_list(axis, grid[axis]) for axis in AXES if grid.get(axis) is not None}
    if {"ratio", "width"} <= axes.keys():
        raise InputError("a grid takes widths or ratios, not both")
    check_integer("the number of cells", math.prod(map(len, axes.values())), 1, MAX_CELLS)
    return [_cell(protocol, dict(zip(axes, each, strict=True))) for each in product(*axes.values())]


def as_list(name: str, values: Any) -> list[Any]:
    """The distinct numbers on an axis."""
    values = values.tolist() if hasattr(values, "tolist") else values
    listed = (
        list(values) if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    )
    if not listed:
        raise InputError(f"the list of {name} values is empty")
    for value in listed:
        check_between(f"each {name}", value, -math.inf)
    return list(dict.fromkeys(listed))


def _cell(protocol: Protocol, values: dict[str, Any]) -> Cell:
    source: Any = protocol.source
    changes: dict[str, Any] = {axis: values[axis] for axis in ("dim", "effect") if axis in values}
    if "size" in values:
        check_integer("each size", size := values["size"], 2)
        train, test = getattr(source, "n_train", None), getattr(source, "n_test", None)
        share = train / (train + test) if train and test else 0.5
        n_train = min(max(round(share * size), 1), size - 1)
        changes |= {"n_train": n_train, "n_test": size - n_train}
    if missing := changes.keys() - getattr(source, "__dataclass_fields__", {}).keys():
        raise InputError(f"{type(source).__name__} has no setting {min(missing)!r} to vary")
    source = replace(source, **changes) if changes else source

    optimizer = protocol.optimizer
    if "lr" in values:
        check_between("each lr", values["lr"], 0, 1e30)
        optimizer = partial(optimizer, lr=values["lr"])
    if "ratio" in values:
        check_between("each ratio", values["ratio"], 0)
        # The paper's int(ratio × rows), made even, and proof against 0.29 × 100 = 28.999….
        rows = len(source.draw(Seed(0))[0])
        values = values | {"width": max(2, int(values["ratio"] * rows + 1e-9) // 2 * 2)}
    model = partial(
        protocol.model, **{axis: values[axis] for axis in ("depth", "width") if axis in values}
    )
    return Cell(values, replace(protocol, source=source, model=model, optimizer=optimizer))
