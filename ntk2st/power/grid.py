"""The cells of a study: one protocol for each combination of the values on its axes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

from torch import nn

from ntk2st.data.tabular import Pair
from ntk2st.errors import InputError, check_between, check_integer
from ntk2st.methods.protocol import Protocol
from ntk2st.seeding import Seed

# The axes that have a key of their own, in the order of application: a ratio depends on the size.
AXES = ("size", "dim", "effect", "lr", "depth", "ratio", "width")
MAX_CELLS = 10_000


class Cell(NamedTuple):
    """A protocol, and the value on each axis that made it: a number, or else as text."""

    values: dict[str, Any]
    protocol: Protocol


def cells(protocol: Protocol, grid: Mapping[str, Any]) -> list[Cell]:
    """Every combination of the grid's values. A single value stands for a list of one."""
    names = [axis for axis in dict.fromkeys([*AXES, *grid]) if grid.get(axis) is not None]
    axes = {axis: as_list(axis, grid[axis], numbers=axis in AXES) for axis in names}
    for first, second in [("width", "ratio"), ("size", "n_train"), ("size", "n_test")]:
        if {first, second} <= axes.keys():
            raise InputError(f"a grid takes {first} or {second}, not both")
    check_integer("the number of cells", math.prod(map(len, axes.values())), 1, MAX_CELLS)
    return [_cell(protocol, dict(zip(axes, each, strict=True))) for each in product(*axes.values())]


def as_list(name: str, values: Any, numbers: bool = True) -> list[Any]:
    """The distinct values on an axis."""
    values = values.tolist() if hasattr(values, "tolist") else values
    listed = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(f"the list of {name} values is empty")
    for value in listed if numbers else ():
        check_between(f"each {name}", value, -math.inf)
    distinct = {_shown(value): value for value in listed}
    for value in listed:
        if callable(value) and value != distinct[_shown(value)]:
            raise InputError(
                f"two {name} values would have one name in the table; study each alone"
            )
    return list(distinct.values())


def _cell(protocol: Protocol, values: dict[str, Any]) -> Cell:
    source: Any = protocol.source
    method: Any = protocol.method
    of_source = set(getattr(source, "__dataclass_fields__", ()))
    of_source -= {"rows"} if isinstance(source, Pair) else set()
    network: Any = values.get("network", getattr(method, "network", None))
    # The axes with a key of their own keep their meaning, whatever a source calls its options.
    of_source -= {"size"} if {"n_train", "n_test"} <= of_source else set()
    of_source -= {"depth", "ratio", "width"} if _is_made(network) else set()
    of_source -= {"lr"} & method.__dataclass_fields__.keys()
    of_method = set(method.__dataclass_fields__) - of_source
    if protocol.is_plain and "epochs" in of_method & values.keys():
        raise InputError("the paper's recipe is tested as it trains; give epochs outside the grid")
    of_method -= {"epochs"} if protocol.is_plain else set()
    of_network = {"depth", "ratio", "width"} - of_source - of_method
    changes = {axis: values[axis] for axis in values.keys() - of_method - of_network - {"size"}}
    if "size" in values and "size" not in of_source:
        check_integer("each size", size := values["size"], 2)
        train, test = getattr(source, "n_train", None), getattr(source, "n_test", None)
        share = train / (train + test) if train and test else 0.5
        n_train = min(max(round(share * size), 1), size - 1)
        changes |= {"n_train": n_train, "n_test": size - n_train}
    elif "size" in values:
        changes["size"] = values["size"]
    foreign = (values.keys() & {"lr"}) - of_method - of_source
    if unused := foreign | (values.keys() & of_network if not _is_made(network) else set()):
        raise InputError(f"method {method.name!r} has its own network, so no {min(unused)} to vary")
    if missing := changes.keys() - of_source:
        raise InputError(
            f"{type(source).__name__} has no setting {min(missing)!r} to vary; an axis of the grid "
            f"is one of {', '.join(sorted(of_source | of_method | of_network | {'size'}))}"
        )
    source = replace(source, **changes) if changes else source

    options = {axis: values[axis] for axis in values.keys() & of_method}
    if "ratio" in values.keys() & of_network:
        check_between("each ratio", values["ratio"], 0)
        # The paper's int(ratio × rows), made even, and proof against 0.29 × 100 = 28.999….
        rows = len(source.draw(Seed(0))[0])
        values = values | {"width": max(2, int(values["ratio"] * rows + 1e-9) // 2 * 2)}
    if sizes := {axis: values[axis] for axis in values.keys() & of_network - {"ratio"}}:
        options["network"] = partial(network, **sizes)
    varied = Protocol(source, replace(method, **options), protocol.test)
    if varied.is_plain != protocol.is_plain:
        raise InputError(f"at {values} the method is no longer the paper's; vary it in Split()")
    return Cell({axis: _shown(value) for axis, value in values.items()}, varied)


def _is_made(network: Any) -> bool:
    """Whether a method's network comes from a function, which may take a width and a depth."""
    return callable(network) and not isinstance(network, nn.Module)


def _shown(value: Any) -> Any:
    return value if isinstance(value, Real) and not isinstance(value, bool) else str(value)
