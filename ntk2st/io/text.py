"""Texts, from the lines of two files or from a column, as sentence embeddings."""

import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ntk2st.errors import InputError
from ntk2st.io.encoders import TextEncoder, encode_distinct
from ntk2st.io.tables import Table, fold_label
from ntk2st.io.tables.decoding import each_encoding, read_text
from ntk2st.io.tables.sample import counted, listing
from ntk2st.io.tables.table import label_frame
from ntk2st.io.tables.vectors import coordinates
from ntk2st.storage import reading

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "text"
MAX_TEXTS = 500_000


def read_lines(x: Path, y: Path, encoding: Sequence[str] = ()) -> Table:
    """Two files with a text on each line that is not empty, as the column `TEXT`.

    The ``encoding`` is one for both files, or one each.
    """
    notes: list[str] = []
    files = zip((x, y), each_encoding(encoding, 2), strict=True)
    first, second = (_lines(*each, notes) for each in files)
    numbers, texts = zip(*first, *second, strict=True)
    frame, names = label_frame(TEXT, texts), (str(x), str(y))
    return Table(frame, len(first), names, lines=np.array(numbers), notes=tuple(notes))


def embed_column(
    table: Table, column: str, encoder: str | None = None, device: str = "cpu", beside: bool = False
) -> Table:
    """Keep one column, and give the embeddings of its cells as the features.

    A missing cell is the empty text, so a change in their share is a difference.

    Args:
        table: The two samples.
        column: The name of a column of text, in any letter case.
        encoder: A model of sentence-transformers, by name or folder.
        device: Where it runs.
        beside: Whether to keep any other columns, and make this one a column of embeddings.
    """
    for name, count in zip(table.names, (table.n_x, table.n_y), strict=True):
        if count > MAX_TEXTS:
            raise InputError(
                f"{name} has more than {MAX_TEXTS:,} texts, the limit for a sample; "
                "compare a random part of them"
            )
    if column not in table.frame:
        column = next(name for name in table.frame if fold_label(name) == fold_label(column))
    texts = [cell if isinstance(cell, str) else "" for cell in table.frame[column]]
    model = TextEncoder(encoder or DEFAULT_ENCODER, device)
    # By length first, since a batch is padded to its longest text.
    features = encode_distinct(model, texts, [(len(text), text) for text in texts])

    notes = list(table.notes)
    whole = table.vector_of
    others = list(dict.fromkeys(whole.get(name, name) for name in table.frame if name != column))
    if others and not beside:
        notes.append(
            f"Only the text in {listing([column])} was compared, not {listing(others)}. "
            "Columns named with --only are compared beside it."
        )
    if cut := sum(map(model.cuts, texts)):
        notes.append(f"The encoder read only the start of {counted(cut, 'long text')}.")
    table = replace(table, notes=tuple(notes))
    if not (others and beside):
        return replace(table, frame=table.frame[[column]], features=features, vectors={})
    names = coordinates(column, features.shape[1])
    vectors = pd.DataFrame(features.astype(float), columns=names)
    frame = pd.concat([table.frame.drop(columns=column), vectors], axis=1)
    return replace(table, frame=frame, vectors=table.vectors | {column: names})


def _lines(path: Path, encoding: str | None, notes: list[str]) -> list[tuple[int, str]]:
    """Numbers and texts; one more than the limit is enough to refuse the file."""
    with reading(path):
        data = io.BytesIO(read_text(path, encoding, notes))
    lines = enumerate((line.decode().strip() for line in data), start=1)
    found = list(islice(((number, text) for number, text in lines if text), MAX_TEXTS + 1))
    if len(found) < 2:
        raise InputError(f"{path} has {counted(len(found), 'line')} of text, where a test needs 2")
    return found
