"""Texts, from the lines of two files or from a column, as sentence embeddings."""

import io
from dataclasses import replace
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np

from ntk2st.errors import InputError
from ntk2st.media.encoders import TextEncoder, encode_distinct
from ntk2st.media.labels import label_frame
from ntk2st.tables.table import Table

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "text"
MAX_TEXTS = 500_000
MAX_BYTES = 10**9
_NAMED = 8


def read_lines(x: Path, y: Path) -> Table:
    """Two files with a text on each line that is not empty, as the column `TEXT`."""
    first, second = _lines(x), _lines(y)
    numbers, texts = zip(*first, *second, strict=True)
    return Table(label_frame(TEXT, texts), len(first), (str(x), str(y)), lines=np.array(numbers))


def embed_column(table: Table, column: str, encoder: str | None = None) -> Table:
    """Keep one column, and give the embeddings of its cells as the features.

    A missing cell is the empty text, so a change in their share is a difference.

    Args:
        table: The two samples.
        column: The name of a column of text.
        encoder: A model of sentence-transformers, by name or folder.
    """
    for name, count in zip(table.names, (table.n_x, table.n_y), strict=True):
        if not 2 <= count <= MAX_TEXTS:
            cause = "at least 2 are needed" if count < 2 else f"the limit is {MAX_TEXTS:,}"
            raise InputError(f"{name} has {'too few' if count < 2 else 'too many'} texts; {cause}")
    texts = [cell if isinstance(cell, str) else "" for cell in table.frame[column]]
    model = TextEncoder(encoder or DEFAULT_ENCODER)
    # By length first, since a batch is padded to its longest text.
    features = encode_distinct(model, texts, [(len(text), text) for text in texts])

    notes = list(table.notes)
    if others := [name for name in table.frame if name != column]:
        more = f" and {len(others) - _NAMED:,} more" if len(others) > _NAMED else ""
        named = ", ".join(map(repr, others[:_NAMED]))
        notes.append(f"Only the text in {column!r} was compared, not {named}{more}.")
    if cut := sum(map(model.cuts, texts)):
        notes.append(f"{cut:,} text(s) are longer than the encoder reads; only their start counts.")
    return replace(table, frame=table.frame[[column]], notes=tuple(notes), features=features)


def _lines(path: Path) -> list[tuple[int, str]]:
    """Numbers and texts; one more than the limit is enough to refuse the file."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the {MAX_BYTES / 1e9:g} GB limit for lines of text")
    match = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not readable as text; save it as UTF-8")
    lines = enumerate(map(str.strip, io.StringIO(str(match), newline=None)), start=1)
    return list(islice(((number, text) for number, text in lines if text), MAX_TEXTS + 1))
