"""Labels: which spellings are one label, and which words stand for no value."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ntk2st.tables.cells import as_text
from ntk2st.tables.sample import Column, quote

# What programs write in place of a value, and what is no label in any column.
NO_LABEL = frozenset(
    {"", "nan", "-nan", "nat", "n/a", "<na>", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# Among numbers, dates or booleans, more words say the same.
NO_VALUE = NO_LABEL | {"na", "n.a.", "none", "missing", "unknown", "?", ".", "-", "--", "–", "—"}

# A whole number gains a point once pandas has held it beside a blank. For the other, see `spell`.
_PADDED = re.compile(r"(-?\d+)\.0+|(-?\d+\.\d{3})0")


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
    parts: Sequence[Column], notes: list[str], known: Collection[str] | None = None
) -> pd.Categorical:
    """The pooled labels of a column, each in its commonest spelling.

    Args:
        parts: The column in each sample.
        notes: Gains a sentence if a word was taken as missing because of the other sample.
        known: Folded labels that ``NA`` and ``None`` must be among to be labels.
    """
    spellings, codes = _distinct(parts)
    keys = list(map(fold_label, spellings))
    missing = set(NO_LABEL)
    if known is not None:
        missing |= {"na", "none"}.difference(known)
    elif "na" in keys and not _are_codes(set(keys) - missing - {"na", "none"}):
        missing.add("na")
    for word in sorted({"na", "none"}.intersection(keys) - missing):
        if _stands_for_blank(parts, keys, codes, word, missing):
            missing.add(word)
            notes.append(
                f"In column {quote(parts[0].name)}, {quote(spellings[keys.index(word)])} was read "
                "as missing, since one sample has it where the other has blanks."
            )
    return _categorical(spellings, codes, [None if k in missing else k for k in keys], tidy)


def read_verbatim(parts: Sequence[Column]) -> pd.Categorical:
    """The pooled cells of a column as labels, unchanged. Only a blank is missing."""
    spellings, codes = _distinct(parts)
    keys = [f"{text.casefold()}\0{text}" if text.strip() else None for text in spellings]
    return _categorical(spellings, codes, keys, str)


def _distinct(parts: Sequence[Column]) -> tuple[list[str], np.ndarray]:
    text = pa.concat_arrays([as_text(part.cells) for part in parts])
    coded = pc.fill_null(text, "").dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _are_codes(keys: set[str]) -> bool:
    """Whether ``NA`` would be at home among these, as Namibia, North America or sodium."""
    short = all(key.isalpha() and len(key) <= 5 for key in keys)
    return short and any(len(key) == 2 for key in keys - {"no"})


def _stands_for_blank(
    parts: Sequence[Column], keys: list[str], codes: np.ndarray, word: str, missing: set[str]
) -> bool:
    """Whether one sample has only ``word`` and the other only blanks, as two programs write."""
    marks = np.array([1 if key == word else 2 * (key in missing) for key in keys], np.uint8)[codes]
    halves = np.split(marks, [len(parts[0].cells)])
    return {int(np.bitwise_or.reduce(half)) for half in halves} == {1, 2}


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
