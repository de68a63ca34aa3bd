"""Match the columns of the samples and pool them into one `Table`, whatever they were read from."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.tables.kinds import subtract_offset, type_columns
from ntk2st.tables.labels import fold_label, read_labels, read_verbatim, tidy
from ntk2st.tables.limits import check_rows
from ntk2st.tables.readings import Conventions
from ntk2st.tables.sample import Part, Sample, counted, ignoring, listing, quote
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

    given = {"number": decimal, "date": dates}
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
    values = {p[0].name: read_verbatim(p) if p is verbatim else next(typed) for p in columns}
    offsets = {}
    for parts in columns:
        values[name], offset = subtract_offset(parts, values[name := parts[0].name])
        if offset:
            offsets[name] = offset
            notes.append(
                f"Column {quote(name)} has more digits than a float holds, so its values are "
                f"compared and shown as their distance from {offset:,}."
            )
    frame = pd.DataFrame({name: each[order] for name, each in values.items()}, copy=False)
    lines = np.concatenate([s.lines for s in samples])[order] if samples[0].is_file else None
    return Table(frame, n_x, names, groups, lines, tuple(dict.fromkeys(notes)), offsets=offsets)


def _check_distinct(options: list[tuple[str, object]], sample: Sample) -> None:
    for (one, first), (other, second) in combinations(options, 2):
        if one != other and fold_label(str(first)) == fold_label(str(second)):
            flag = "--" * sample.is_file
            raise InputError(
                f"{flag}{one} and {flag}{other} both name {quote(str(first))}; give it to only one"
            )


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
        raise InputError(
            f"--by needs a column with exactly two values, but {quote(column.name)} in "
            f"{column.sample.name} has {counted(len(shown), 'value')}: {listing(shown)}"
        )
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
    for sample in samples:
        names = sample.names or []
        key = fold_label(name)
        found |= {name} if name in names else {each for each in names if fold_label(each) == key}
    if not found:
        known = {fold_label(each): each for sample in samples for each in sample.names or []}
        near = [known[key] for key in difflib.get_close_matches(fold_label(name), known)]
        hint = f"did you mean {listing(near)}?" if near else f"there are {listing(known.values())}"
        spelled = f"--{option}" if samples[0].is_file else option
        raise InputError(f"{spelled} names no column: {quote(name)}; {hint}")
    return found


def _match(samples: Sequence[Sample], ignore: Iterable[object]) -> list[list[Part]]:
    """Drop the ignored columns, and give each of the others as its part in every sample."""
    named = next((sample for sample in samples if not _is_unnamed(sample)), None)
    unnamed = list(filter(_is_unnamed, samples))
    for sample in unnamed:
        sample.names = positions(len(sample.columns))
    # Before ignoring, so that a name serves for both samples, or after, if only then they fit.
    if named and unnamed and len(named.columns) == len(unnamed[0].columns):
        _borrow_names(unnamed.pop(), named)

    dropped = {name for wanted in ignore for name in _find("ignore", wanted, samples)}
    for sample in samples:
        sample.keep_columns([i for i, name in enumerate(sample.names or []) if name not in dropped])
        _check_names(sample)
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


def _is_unnamed(sample: Sample) -> bool:
    return sample.names is None or sample.names == positions(len(sample.columns))


def _borrow_names(sample: Sample, named: Sample) -> None:
    if set(sample.names or []) == set(named.names or []):
        return  # The other has the same numbers for names, in another order.
    sample.names = list(named.names or [])
    if sample.is_file and len(sample.columns) > 1:
        sample.notes.append(f"{sample.name} has no column names, so they are matched by position.")


def _check_names(sample: Sample) -> None:
    for name, count in Counter(sample.names).items():
        if count > 1:
            raise InputError(
                f"{sample.name}: {count} columns are named {quote(name)}; rename them, or leave "
                f"them out with {ignoring(name, sample.is_file)}"
            )


def _by_name(samples: Sequence[Sample]) -> list[list[Part]]:
    # Letter case counts only where it alone tells two columns of a sample apart.
    counts = [Counter(map(fold_label, sample.names or [])) for sample in samples]
    exact = {key for each in counts for key, count in each.items() if count > 1}
    keyed = [
        {
            name if fold_label(name) in exact else fold_label(name): Part(sample, name, cells)
            for name, cells in zip(sample.names or [], sample.columns, strict=True)
        }
        for sample in samples
    ]
    faults, lone = [], []
    for sample, own, other in zip(samples, keyed, reversed(keyed), strict=True):
        if names := [column.name for key, column in own.items() if key not in other]:
            faults.append(
                f"only {sample.name} has the column{'s' * (len(names) > 1)} {listing(names)}"
            )
            lone += names
    if faults:
        raise InputError(
            f"{', and '.join(faults)}; give both samples the same names, or leave a column out "
            f"with {ignoring(lone[0], samples[0].is_file)}"
        )
    return [[each[key] for each in keyed] for key in keyed[0]]
