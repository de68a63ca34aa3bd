"""Find columns by name, and line up those of two samples."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence

from ntk2st.errors import InputError
from ntk2st.tables.labels import fold_label, tidy
from ntk2st.tables.sample import Column, Sample, counted, ignoring, listing, quote


def positions(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(index) for index in range(count)]


def column_name(name: object) -> str:
    """A frame's label for a column, which may be of any type, as text."""
    levels = name if isinstance(name, tuple) else (name,)
    return ".".join(filter(None, (tidy(str(level)) for level in levels)))


def find(option: str, wanted: object, samples: Sequence[Sample]) -> set[str]:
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


def match(samples: Sequence[Sample], ignore: Iterable[object]) -> list[list[Column]]:
    """Drop the ignored columns, and give each of the others as its part in every sample."""
    named = next((sample for sample in samples if not _is_unnamed(sample)), None)
    unnamed = list(filter(_is_unnamed, samples))
    for sample in unnamed:
        sample.names = positions(len(sample.columns))
    # Before ignoring, so that a name serves for both samples, or after, if only then they fit.
    if named and unnamed and len(named.columns) == len(unnamed[0].columns):
        _borrow_names(unnamed.pop(), named)

    dropped = {name for wanted in ignore for name in find("ignore", wanted, samples)}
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


def _by_name(samples: Sequence[Sample]) -> list[list[Column]]:
    # Letter case counts only where it alone tells two columns of a sample apart.
    counts = [Counter(map(fold_label, sample.names or [])) for sample in samples]
    exact = {key for each in counts for key, count in each.items() if count > 1}
    keyed = [
        {
            name if fold_label(name) in exact else fold_label(name): Column(sample, name, cells)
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
