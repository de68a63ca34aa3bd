"""JSON Lines: an object on each line, whose keys are the columns."""

import io
import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ntk2st.errors import InputError
from ntk2st.tables.cells import TEXT, concatenate, from_values
from ntk2st.tables.labels import tidy
from ntk2st.tables.limits import check_size
from ntk2st.tables.sample import Sample, quote
from ntk2st.tables.text import read_text

_CHUNK = 5_000  # Rows held as Python objects, which take many times Arrow's memory.


def read_records(path: Path) -> Sample:
    """Read a JSON Lines file. Nested keys are joined with dots, and an absent key is missing."""
    name = str(path)
    records = _records(name, read_text(path))
    pieces: dict[str, list[pa.Array]] = {}
    lines: list[int] = []
    while chunk := list(islice(records, _CHUNK)):
        numbers, objects = zip(*chunk, strict=True)
        for key in dict.fromkeys(chain.from_iterable(objects)):
            pieces.setdefault(key, [pa.nulls(len(lines), TEXT)])
        lines += numbers
        check_size(name, len(lines), len(pieces))
        for key, column in pieces.items():
            column.append(from_values([record.get(key) for record in objects]))
    if not pieces:
        raise InputError(f"{name} has no rows of data")

    columns = {key: concatenate(pieces.pop(key)) for key in list(pieces)}
    # An object that is null in some rows leaves its own key beside those of its parts.
    parents = {key[:i] for key in columns for i, letter in enumerate(key) if letter == "."}
    kept = [k for k, c in columns.items() if k not in parents or c.null_count < len(c)]
    return Sample(name, list(map(tidy, kept)), [columns[key] for key in kept], np.array(lines))


def _records(name: str, data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(map(bytes.decode, io.BytesIO(data)), 1):
        if line.isspace() or line.startswith(("//", "#", "```")):
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            record, cause = None, f"is not JSON ({error.msg}, at character {error.pos + 1})"
        else:
            cause = "is not a JSON object"
        if not isinstance(record, dict):
            raise InputError(
                f"{name}, line {number}: {quote(line.strip())} {cause}; write one whole object "
                "on each line, with no array around them"
            )
        yield number, dict(_flat(record, "")) if line.count("{") > 1 else record


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
