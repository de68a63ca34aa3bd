"""A cell of the scan, in words."""

import math

import numpy as np

from ntk2st.data.pooled import Pooled
from ntk2st.methods.scan.cells import Runs
from ntk2st.methods.scan.relations import Relation
from ntk2st.terminal import printable

_NAMED_TERMS = 10
_ROUNDINGS = {-2: "hundreds", -1: "tens", 0: "whole numbers", 1: "one decimal"}


def condition(runs: Runs, index: int, pooled: Pooled, named: bool = True) -> str:
    """What a cell's rows have in common, with or without the name of its column."""
    mark, table = runs.marks[index], pooled.table
    assert table is not None
    if runs.kind == "near":
        row = int(pooled.origins[mark])
        side = int(row >= table.n_x)
        place = (
            f"row {row - side * table.n_x + 1}"
            if table.lines is None
            else f"line {table.lines[row]}"
        )
        source = table.names[side] if table.files is None else table.files[row]
        return f"the {runs.sizes[index]} nearest to {place} of {printable(source)}"
    if runs.kind == "relation":
        exact = mark <= runs.about.noise
        size = f"{math.expm1(min(mark, 50)):.2%}" if runs.about.logarithms else f"{mark:.6g}"
        return f"{formula(runs.about)} is off" + ("" if exact else f" by over {size}")
    if runs.kind == "unusual":
        return "an unusual combination of " + " and ".join(printable(c, 40) for c in runs.columns)
    name = printable(runs.columns[0], 40) + " " if named else ""
    if runs.kind == "missing":
        return f"{name}missing"
    if runs.kind == "rounded":
        return f"{name}rounded to {_ROUNDINGS.get(mark, f'{mark} decimals')}"
    if runs.kind == "rare":
        times = "once" if mark == 1 else f"at most {mark} times"
        return f"{name}with a value seen {times}" if named else f"values seen {times}"
    values = table.frame[runs.columns[0]]
    if values.dtype == "category":
        label = printable(values.cat.categories[int(mark)], 30)
        return f"{name}= {label}" if named else f"'{label}'"
    dates = values.dtype.kind == "M"
    relation = {"value": "=" if named else "equal to", "under": "before", "over": "after"}
    word = relation[runs.kind] if dates or runs.kind == "value" else runs.kind
    return f"{name}{word} {_moment(mark) if dates else _number(mark)}"


def formula(relation: Relation) -> str:
    """The expression that is about 0, or for a product about constant.

    Example:
        >>> formula(Relation("total", {"a": 1.0001, "b": -0.5}, 0.0, False, 0.0))
        'total − (a − 0.5·b)'
    """
    terms = [
        (printable(name, 40), f"{value:.3g}") for name, value in sorted(relation.terms.items())
    ]
    signs, words = ("×", "/") if relation.logarithms else ("+", "−"), ""
    for name, factor in sorted(terms, key=lambda term: term[1][0] == "-")[:_NAMED_TERMS]:
        size, negative = factor.lstrip("-"), factor[0] == "-"
        term = f"{name}^{size}" if relation.logarithms else f"{size}·{name}"
        lead = (
            f" {signs[negative]} " if words else ("1 / " if relation.logarithms else "−") * negative
        )
        words += lead + (name if abs(float(size) - 1) < 0.005 else term)
    words += f" {signs[0]} …" * (len(terms) > _NAMED_TERMS)
    plain = len(terms) == 1 and terms[0][1][0] != "-"
    return f"{printable(relation.subject, 40)} {signs[1]} {words if plain else f'({words})'}"


def _number(value: float) -> str:
    """With all its digits, unless they are those of a float32."""
    single = abs(value) < 1e30 and float(np.float32(value)) == value and value % 1
    short = float(str(np.float32(value))) if single else float(value) + 0.0
    return f"{short:{',' * (abs(short) >= 10_000)}.15g}"


def _moment(days: float) -> str:
    moment = str(np.datetime64(round(days * 86_400), "s"))
    return moment.replace("T", " ").removesuffix(":00").removesuffix(" 00:00")
