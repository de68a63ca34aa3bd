"""Pool the samples into one `Table`, whatever they were read from."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.tables.conventions import Conventions
from ntk2st.tables.keys import number_keys, split_rows
from ntk2st.tables.kinds import Values, type_columns
from ntk2st.tables.labels import read_verbatim
from ntk2st.tables.limits import MIN_ROWS
from ntk2st.tables.matching import find, match
from ntk2st.tables.readings import check_usable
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
        _check_rows(sample.name, len(sample))
    ignore = [ignore] if isinstance(ignore, str | int) else [] if ignore is None else list(ignore)
    roles = {"by": by, "group": group, "text": text}
    roles = {role: wanted for role, wanted in roles.items() if wanted is not None}
    if any(sample.features is not None for sample in samples):
        return _pool_features(samples, [*roles, *["ignore"] * bool(ignore)])

    before = [name for sample in samples for name in sample.names or []]
    columns = match(samples, ignore)
    special = _assign(roles, columns, samples, before)
    keys = [parts for role, parts in special.items() if role != "text"]
    columns = [parts for parts in columns if parts not in keys]
    if not columns:
        raise InputError(f"{samples[0].name} has no column left to compare")

    given = {"number": decimal, "date": dates}
    n_x, names = len(samples[0]), (samples[0].name, samples[-1].name)
    order: np.ndarray | slice = slice(None)
    if "by" in special:
        in_y, names = split_rows(special["by"][0], given)
        n_x, order = int((~in_y).sum()), np.argsort(in_y, kind="stable")
        _check_rows(f"the sample {quote(names[0])}", n_x)
        _check_rows(f"the sample {quote(names[1])}", len(in_y) - n_x)
    groups = number_keys(special["group"], given, "group")[order] if "group" in special else None

    notes = [note for sample in samples for note in sample.notes]
    values = _type(columns, special.get("text"), Conventions(given, notes))
    frame = pd.DataFrame({name: each[order] for name, each in values.items()}, copy=False)
    lines = np.concatenate([s.lines for s in samples])[order] if samples[0].is_file else None
    return Table(frame, n_x, names, groups, lines, tuple(dict.fromkeys(notes)))


def _check_rows(name: str, count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(f"{name} has too few rows: {count}, where a test needs {MIN_ROWS}")


def _assign(
    roles: dict[str, object],
    columns: list[list[Column]],
    samples: Sequence[Sample],
    before: list[str],
) -> dict[str, list[Column]]:
    """The column that each option names. ``before`` has the names before any were ignored."""
    flag = "--" if samples[0].is_file else ""
    everything = Sample("", before, [], np.empty(0), is_file=samples[0].is_file)
    special: dict[str, list[Column]] = {}
    for role, wanted in roles.items():
        names = find(role, wanted, [*samples, everything])
        found = [parts for parts in columns if parts[0].name in names]
        if len(found) > 1:
            raise InputError(f"{flag}{role} could mean any of {listing(sorted(names))}")
        rival = next((r for r, parts in special.items() if [parts] == found), None)
        if rival or not found:
            raise InputError(
                f"{flag}{role} and {flag}{rival or 'ignore'} both name the column "
                f"{quote(min(names))}; give it to only one"
            )
        special[role] = found[0]
    return special


def _type(
    columns: list[list[Column]], text: list[Column] | None, conventions: Conventions
) -> dict[str, Values]:
    for part in text or ():
        check_usable(part)
    typed = iter(type_columns([parts for parts in columns if parts is not text], conventions))
    return {p[0].name: read_verbatim(p) if p is text else next(typed) for p in columns}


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
