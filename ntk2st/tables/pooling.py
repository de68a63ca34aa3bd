"""Pool the samples into one `Table`, whatever they were read from."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.tables.conventions import Conventions
from ntk2st.tables.keys import number_groups, split_rows
from ntk2st.tables.kinds import type_columns
from ntk2st.tables.labels import fold_label, read_verbatim
from ntk2st.tables.limits import check_rows
from ntk2st.tables.matching import find, match
from ntk2st.tables.sample import Column, Sample, listing, quote
from ntk2st.tables.table import Table


def pool(
    samples: Sequence[Sample],
    *,
    ignore: Iterable[object] | None,
    by: object = None,
    group: object = None,
    text: object = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> Table:
    """Match and type the columns of two samples, or of one that ``by`` splits."""
    for sample in samples:
        check_rows(sample.name, len(sample))
    ignore = [ignore] if isinstance(ignore, str | int) else [] if ignore is None else list(ignore)
    roles = {"by": by, "group": group, "text": text}
    roles = {role: wanted for role, wanted in roles.items() if wanted is not None}
    if any(sample.features is not None for sample in samples):
        return _pool_features(samples, [*roles, *["ignore"] * bool(ignore)])

    if not all(sample.columns for sample in samples):
        raise InputError(f"{min(samples, key=lambda s: len(s.columns)).name} has no columns")
    _check_distinct([*roles.items(), *(("ignore", each) for each in ignore)], samples[0])
    columns = match(samples, ignore)
    special = _assign(roles, columns, samples)
    keys = [parts for role, parts in special.items() if role != "text"]
    columns = [parts for parts in columns if parts not in keys]
    if not columns:
        raise InputError(f"{samples[0].name} has no column left to compare")

    given = {"number": decimal, "date": dates}
    n_x, names = len(samples[0]), (samples[0].name, samples[-1].name)
    order: np.ndarray | slice = slice(None)
    if "by" in special:
        in_y, names = split_rows(special["by"][0])
        n_x, order = int((~in_y).sum()), np.argsort(in_y, kind="stable")
        check_rows(f"the sample {quote(names[0])}", n_x)
        check_rows(f"the sample {quote(names[1])}", len(in_y) - n_x)
    groups = number_groups(special["group"], given)[order] if "group" in special else None

    notes = [note for sample in samples for note in sample.notes]
    verbatim = special.get("text")
    typed = iter(type_columns([p for p in columns if p is not verbatim], Conventions(given, notes)))
    values = {p[0].name: read_verbatim(p) if p is verbatim else next(typed) for p in columns}
    frame = pd.DataFrame({name: each[order] for name, each in values.items()}, copy=False)
    lines = np.concatenate([s.lines for s in samples])[order] if samples[0].is_file else None
    return Table(frame, n_x, names, groups, lines, tuple(dict.fromkeys(notes)))


def _check_distinct(options: list[tuple[str, object]], sample: Sample) -> None:
    for (one, first), (other, second) in combinations(options, 2):
        if one != other and fold_label(str(first)) == fold_label(str(second)):
            flag = "--" * sample.is_file
            raise InputError(
                f"{flag}{one} and {flag}{other} both name {quote(str(first))}; give it to only one"
            )


def _assign(
    roles: dict[str, object], columns: list[list[Column]], samples: Sequence[Sample]
) -> dict[str, list[Column]]:
    """The column that each option names."""
    special: dict[str, list[Column]] = {}
    for role, wanted in roles.items():
        names = find(role, wanted, samples)
        found = [parts for parts in columns if parts[0].name in names]
        if len(found) > 1:
            raise InputError(f"{role} could mean any of {listing(sorted(names))}")
        special[role] = found[0]
    return special


def _pool_features(samples: Sequence[Sample], options: list[str]) -> Table:
    x, y = samples[0], samples[-1]
    if options:
        array = x if x.features is not None else y
        raise InputError(
            f"--{options[0]} needs columns, but {array.name} has three or more dimensions"
        )
    if x.features is None or y.features is None or x.features.shape[1:] != y.features.shape[1:]:
        one, other = (
            (len(s.columns),) if s.features is None else s.features.shape[1:] for s in (x, y)
        )
        raise InputError(f"a row has the shape {one} in {x.name} but {other} in {y.name}")
    features = np.concatenate([x.features, y.features])
    frame = pd.DataFrame(index=pd.RangeIndex(len(features)))
    lines = np.concatenate([x.lines, y.lines])
    return Table(frame, len(x), (x.name, y.name), lines=lines, features=features)
