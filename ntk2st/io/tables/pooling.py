"""Match the columns of the samples and pool them into one `Table`, whatever they were read from."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.io.tables.kinds import subtract_offset, type_columns
from ntk2st.io.tables.labels import fold_label, read_labels, read_verbatim, tidy
from ntk2st.io.tables.limits import check_rows
from ntk2st.io.tables.readings import Conventions
from ntk2st.io.tables.sample import Part, Sample, counted, ignoring, listing, quote
from ntk2st.io.tables.table import Table


def pool(
    samples: Sequence[Sample], ignore: Any, given: dict[str, str | None], **roles: object
) -> Table:
    """Match and type the columns of two samples, or of one that ``by`` splits.

    The ``roles`` name the columns ``by``, ``group`` and ``text``; ``given`` is for `Conventions`.
    """
    for sample in samples:
        check_rows(sample.name, len(sample))
    ignore = [ignore] if isinstance(ignore, str | int) else [] if ignore is None else list(ignore)
    roles = {role: wanted for role, wanted in roles.items() if wanted is not None}
    if any(sample.features is not None for sample in samples):
        return _pool_features(samples, [*roles, *["ignore"] * bool(ignore)])

    if not all(sample.columns for sample in samples):
        raise InputError(f"{min(samples, key=lambda s: len(s.columns)).name} has no columns")
    flag = "--" * samples[0].is_file
    options = [(flag + k, str(v)) for k, v in (*roles.items(), *(("ignore", i) for i in ignore))]
    for (one, name), (other, same) in combinations(options, 2):
        if one != other and fold_label(name) == fold_label(same):
            raise InputError(f"{one} and {other} both name {quote(name)}; give it to only one")
    columns = _match(samples, ignore)
    special: dict[str, list[Part]] = {}
    for role, wanted in roles.items():
        spellings = _find(role, wanted, samples)
        special[role], *more = [parts for parts in columns if parts[0].name in spellings]
        if more:
            raise InputError(f"{role} could mean any of {listing(sorted(spellings))}")
    keys = [parts for role, parts in special.items() if role != "text"]
    columns = [parts for parts in columns if parts not in keys]
    if not columns:
        raise InputError(f"{samples[0].name} has no column left to compare")

    n_x, names = len(samples[0]), (samples[0].name, samples[-1].name)
    order: np.ndarray | slice = slice(None)
    if "by" in special:
        in_y, names = _split_rows(special["by"][0])
        n_x, order = int((~in_y).sum()), np.argsort(in_y, kind="stable")
        check_rows(f"the sample {quote(names[0])}", n_x)
        check_rows(f"the sample {quote(names[1])}", len(in_y) - n_x)
    groups = _number_groups(special["group"], given)[order] if "group" in special else None

    notes = [note for sample in samples for note in sample.notes]
    verbatim = special.get("text")
    typed = iter(type_columns([p for p in columns if p is not verbatim], Conventions(given, notes)))
    values, offsets = {}, {}
    for parts in columns:
        name, each = parts[0].name, read_verbatim(parts) if parts is verbatim else next(typed)
        values[name], offset = subtract_offset(parts, each)
        if offset:
            offsets[name], cause = offset, f"Column {quote(name)} has too many digits for a float"
            notes.append(f"{cause}, so its values are shown as their distance from {offset:,}.")
    frame = pd.DataFrame({name: each[order] for name, each in values.items()}, copy=False)
    lines = np.concatenate([s.lines for s in samples])[order] if samples[0].is_file else None
    return Table(frame, n_x, names, groups, lines, tuple(dict.fromkeys(notes)), offsets=offsets)


def _pool_features(samples: Sequence[Sample], options: list[str]) -> Table:
    x, y = samples[0], samples[-1]
    if options:
        name = (x if x.features is not None else y).name
        raise InputError(f"--{options[0]} needs columns, but {name} has three or more dimensions")
    if x.features is None or y.features is None or x.features.shape[1:] != y.features.shape[1:]:
        one, other = (getattr(s.features, "shape", ())[1:] or (len(s.columns),) for s in (x, y))
        raise InputError(f"a row has the shape {one} in {x.name} but {other} in {y.name}")
    features = np.concatenate([x.features, y.features])
    frame, lines = pd.DataFrame(index=range(len(features))), np.concatenate([x.lines, y.lines])
    return Table(frame, len(x), (x.name, y.name), lines=lines, features=features)


def _number_groups(parts: Sequence[Part], given: dict[str, str | None]) -> np.ndarray:
    """Number the pooled values of a column from 0, in sorted order."""
    codes = _labels(parts, "group").codes.astype(np.int64)
    # As values, 007 and 7 or two spellings of a date agree. Labels serve if these are no values,
    # or if values would merge groups of one sample, as with 1.1 and 1.10 or very long numbers.
    with suppress(InputError):
        (values,) = type_columns([parts], Conventions(given, []))
        if values.dtype.kind == "M" or (values.dtype.kind == "f" and abs(values).max() < 2**53):
            typed = np.unique(values, return_inverse=True)[1]
            sides = slice(len(parts[0].cells)), slice(len(parts[0].cells), None)
            if all(len(pd.unique(codes[side])) == len(pd.unique(typed[side])) for side in sides):
                return typed
    return codes


def _split_rows(column: Part) -> tuple[np.ndarray, tuple[str, str]]:
    """Which rows have another value than the first row, and what to call both samples."""
    labels = _labels([column], "value that says which sample the row is in")
    shown = list(labels.unique())
    if len(shown) != 2:
        found = f"{quote(column.name)} has {counted(len(shown), 'value')}: {listing(shown)}"
        raise InputError(f"--by needs a column with exactly two values, but {found}")
    return labels != shown[0], (f"{column.name} = {shown[0]}", f"{column.name} = {shown[1]}")


def _labels(parts: Sequence[Part], role: str) -> pd.Categorical:
    labels, start = read_labels(parts, []), 0
    for part in parts:
        if (blank := labels[start : start + len(part.cells)].isna()).any():
            cause = f"the {role} is blank; fill it in or drop the row"
            raise part.error(int(blank.argmax()), cause, ignorable=False)
        start += len(part.cells)
    return labels


def positions(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(index) for index in range(count)]


def column_name(name: object) -> str:
    """A frame's label for a column, which may be of any type, as text."""
    levels = name if isinstance(name, tuple) else (name,)
    return ".".join(filter(None, (tidy(str(level)) for level in levels)))


def _find(option: str, wanted: object, samples: Sequence[Sample]) -> set[str]:
    """How the samples spell the column that an option names."""
    name, found = column_name(wanted), set()
    key, flag = fold_label(name), "--" * samples[0].is_file
    for names in (sample.names or [] for sample in samples):
        found |= {name} if name in names else {each for each in names if fold_label(each) == key}
    if not found:
        known = {fold_label(each): each for sample in samples for each in sample.names or []}
        near = [known[key] for key in difflib.get_close_matches(fold_label(name), known)]
        hint = f"did you mean {listing(near)}?" if near else f"there are {listing(known.values())}"
        raise InputError(f"{flag}{option} names no column: {quote(name)}; {hint}")
    return found


def _match(samples: Sequence[Sample], ignore: Iterable[object]) -> list[list[Part]]:
    """Drop the ignored columns, and give each of the others as its part in every sample."""
    unnamed = [each for each in samples if each.names in (None, positions(len(each.columns)))]
    named = next((sample for sample in samples if sample not in unnamed), None)
    for sample in unnamed:
        sample.names = positions(len(sample.columns))
    # Before ignoring, so that a name serves for both samples, or after, if only then they fit.
    if named and unnamed and len(named.columns) == len(unnamed[0].columns):
        _borrow_names(unnamed.pop(), named)

    dropped = {name for wanted in ignore for name in _find("ignore", wanted, samples)}
    for sample in samples:
        sample.keep_columns([i for i, name in enumerate(sample.names or []) if name not in dropped])
        for name, count in Counter(sample.names).items():
            if count > 1:
                remedy = f"{sample.name}; rename them, or use {ignoring(name, sample.is_file)}"
                raise InputError(f"{count} columns are named {quote(name)} in {remedy}")
    x, y = samples[0], samples[-1]
    if unnamed and len(x.columns) != len(y.columns):
        raise InputError(
            f"{x.name} has {counted(len(x.columns), 'column')} and {y.name} has "
            f"{len(y.columns):,}; these different widths cannot be matched, since "
            f"{unnamed[0].name} has no column names"
        )
    if unnamed and named:
        _borrow_names(unnamed[0], named)
    return _by_name(samples)


def _borrow_names(sample: Sample, named: Sample) -> None:
    if set(sample.names or []) == set(named.names or []):
        return  # The other has the same numbers for names, in another order.
    sample.names = list(named.names or [])
    if sample.is_file and len(sample.columns) > 1:
        sample.notes.append(f"{sample.name} has no column names, so they are matched by position.")


def _by_name(samples: Sequence[Sample]) -> list[list[Part]]:
    # Letter case counts only where it alone tells two columns of a sample apart.
    counts = [Counter(map(fold_label, sample.names or [])) for sample in samples]
    exact = {key for each in counts for key, count in each.items() if count > 1}
    keyed = []
    for sample in samples:
        parts = map(Part, [sample] * len(sample.columns), sample.names or [], sample.columns)
        keyed.append({p.name if (k := fold_label(p.name)) in exact else k: p for p in parts})
    faults, lone = [], []
    for sample, own, other in zip(samples, keyed, reversed(keyed), strict=True):
        if names := [column.name for key, column in own.items() if key not in other]:
            faults += [f"only {sample.name} has the column{'s' * any(names[1:])} {listing(names)}"]
            lone += names
    if faults:
        remedy = f"give both the same names, or use {ignoring(lone[0], samples[0].is_file)}"
        raise InputError(f"{', and '.join(faults)}; {remedy}")
    return [[each[key] for each in keyed] for key in keyed[0]]
