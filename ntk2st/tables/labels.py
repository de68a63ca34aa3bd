"""Labels: which spellings are one label, and which words stand for no value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.dates import is_date, read_date
from ntk2st.tables.numerals import is_numeral, read_number
from ntk2st.tables.sample import Part, as_text, listing, quote

# What programs write in place of a value, and what is no label in any column.
NO_LABEL = frozenset(
    {"", "nan", "-nan", "nat", "n/a", "<na>", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# Among numbers, dates or booleans, more words say the same.
NO_VALUE = NO_LABEL | {"na", "n.a.", "none", "missing", "unknown", "?", ".", "-", "--", "–", "—"}
TRUTHS = (
    dict.fromkeys(("true", "yes", "wahr", "ja", "vrai", "oui", "1"), 1.0)
    | dict.fromkeys(("false", "no", "falsch", "nein", "faux", "non", "0"), 0.0),
    {"y": 1.0, "n": 0.0},
    {"t": 1.0, "f": 0.0},
)

# A whole number gains a point once pandas has held it beside a blank. For the other, see `spell`.
_PADDED = re.compile(r"(-?\d+)\.0+|(-?\d+\.\d{3})0")
_LEVELS = 10_000  # More labels than these are IDs, not values.


def tidy(label: str) -> str:
    """A label as it is shown: composed, and without padding."""
    return unicodedata.normalize("NFC", label).strip("\0\ufeff").strip()


def fold_label(label: str) -> str:
    """The form in which two spellings of one label are equal.

    Example:
        >>> fold_label(" New  YORK"), fold_label("Straße"), fold_label("7.0")
        ('new york', 'strasse', '7')
    """
    if not label.isascii():
        label = unicodedata.normalize("NFC", tidy(label).casefold())
    folded = " ".join(label.strip("\0").lower().split())
    padded = folded.endswith("0") and _PADDED.fullmatch(folded)
    return padded[1] or padded[2] if padded else folded


def read_labels(
    parts: Sequence[Part], notes: list[str], known: Collection[str] | None = None
) -> pd.Categorical:
    """The pooled labels of a column, each in its commonest spelling.

    Args:
        parts: The column in each sample.
        notes: Gains a sentence if two spellings were joined because each sample has only one.
        known: Folded labels that a word for no value must be among to be a label.
    """
    spellings, codes = _distinct(parts)
    keys = list(map(fold_label, spellings))
    missing = set(NO_LABEL if known is None else NO_VALUE.difference(known))
    if known is None and "na" in keys and not _are_codes(set(keys) - missing - {"na", "none"}):
        missing.add("na")
    keys = ["" if key in missing else key for key in keys]
    if len(parts) == 2:
        sides = [_tally(keys, half) for half in np.split(codes, [len(parts[0].cells)])]
        same = _other_marks(*sides) | (_other_spellings(*sides) if len(keys) < _LEVELS else {})
        if same:
            own = listing(spellings[keys.index(key)] for key in same)
            meant = listing(filter(None, same.values())) or "missing"
            where = f"In column {quote(parts[0].name)}"
            notes.append(f"{where}, {own} was read as {meant}, after the other sample.")
        keys = [same.get(key, key) for key in keys]
    return _categorical(spellings, codes, [key or None for key in keys], tidy)


def read_verbatim(parts: Sequence[Part]) -> pd.Categorical:
    """The pooled cells of a column as labels, unchanged. Only a blank is missing."""
    spellings, codes = _distinct(parts)
    keys = [f"{text.casefold()}\0{text}" if text.strip() else None for text in spellings]
    return _categorical(spellings, codes, keys, str)


def _distinct(parts: Sequence[Part]) -> tuple[list[str], np.ndarray]:
    text = pa.concat_arrays([as_text(part.cells) for part in parts])
    coded = pc.fill_null(text, "").dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _are_codes(keys: set[str]) -> bool:
    """Whether ``NA`` would be at home among these, as Namibia, North America or sodium."""
    short = all(key.isalpha() and len(key) <= 5 for key in keys)
    return short and any(len(key) == 2 for key in keys - {"no"})


def _tally(keys: list[str], codes: np.ndarray) -> Counter[str]:
    """The share of a sample's rows that have each key, in millionths."""
    tally = Counter[str]()
    for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
        tally[keys[code]] += 1 + 1_000_000 * count // len(codes)
    return tally


def _other_marks(x: Counter[str], y: Counter[str]) -> dict[str, str]:
    """The words for no value, if each sample has one that the other lacks, as two programs do."""
    lone = [  # A stray blank does not count against a sample's own mark.
        [mark for mark in sorted(NO_VALUE) if own[mark] > other[mark] * (10**7 if mark else 10)]
        for own, other in ((x, y), (y, x))
    ]
    return dict.fromkeys(filter(None, lone[0] + lone[1]), "") if all(lone) else {}


def _other_spellings(x: Counter[str], y: Counter[str]) -> dict[str, str]:
    """The labels of ``y`` that ``x`` spells otherwise throughout, as 1 for True or 1,5 for 1.5."""
    meanings = []
    for side in (x, y):
        flags = next((t for t in TRUTHS if side.keys() - NO_VALUE <= t.keys()), TRUTHS[0])
        valued = {key: value for key in side if (value := _meaning(key, flags)) is not None}
        if len(set(valued.values())) < len(valued):
            return {}  # One sample has both, so they are different labels: 1.1 and 1.10.
        meanings.append({value: key for key, value in valued.items()})
    return {
        key: to for value, key in meanings[1].items() if (to := meanings[0].get(value, key)) != key
    }


def _meaning(key: str, flags: dict[str, float]) -> object:
    if is_numeral(key):
        *values, unit = read_number(key)
        return (values[bool(np.isnan(values[0]))], unit) if len(key) < 16 else None
    if is_date(key):
        return tuple({*read_date(key)[:2]} - {-(2**63)}) or None
    return (flags[key], "") if key in flags else None


def _categorical(
    spellings: list[str], codes: np.ndarray, keys: list[str | None], show: Callable[[str], str]
) -> pd.Categorical:
    """Merge the spellings that share a key, in the order of the keys."""
    counts = np.bincount(codes, minlength=len(spellings)).tolist()
    best: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key is not None and (rival := best.setdefault(key, index)) != index:
            best[key] = min(rival, index, key=lambda i: (-counts[i], spellings[i]))
    order = {key: number for number, key in enumerate(sorted(best))}
    numbers = np.array([-1 if key is None else order[key] for key in keys], np.int32)
    return pd.Categorical.from_codes(numbers[codes], [show(spellings[best[key]]) for key in order])
