"""JSON Lines."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ntk2st.errors import InputError
from ntk2st.io.tables.labels import tidy
from ntk2st.io.tables.limits import NoRows, check_size
from ntk2st.io.tables.sample import Sample, from_values, join_cells, quote

_CHUNK = 5_000  # Records held as Python objects, which take many times Arrow's memory.


def read_records(name: str, data: bytes) -> Sample:
    """Read JSON Lines. Nested keys are joined with dots, and an absent key is missing."""
    records, lines = _records(name, data), list[int]()
    # Only the cells that are there, so that a file with ever new keys is refused at little cost.
    pieces: dict[str, list[tuple[np.ndarray, pa.Array]]] = defaultdict(list)
    while chunk := list(islice(records, _CHUNK)):
        shapes, found = defaultdict(list), defaultdict[str, dict[int, Any]](dict)
        for row, (_, record) in enumerate(chunk, len(lines)):
            shapes[tuple(record)].append(row)
        for keys, rows in shapes.items():  # Records with the same keys are transposed at once.
            values = zip(*(chunk[row - len(lines)][1].values() for row in rows), strict=True)
            for key, column in zip(keys, values, strict=True):
                found[key].update(zip(rows, column, strict=True))
        lines += [number for number, _ in chunk]
        check_size(name, len(lines), len(pieces.keys() | found.keys()))
        for key, cells in found.items():
            pieces[key].append((np.fromiter(cells, np.int32), from_values(list(cells.values()))))
    if not pieces:
        raise NoRows(name)

    columns = {key: _scatter(pieces.pop(key), len(lines)) for key in list(pieces)}
    # An object that is null in some rows leaves its own key beside those of its parts.
    parents = {key[:i] for key in columns for i, letter in enumerate(key) if letter == "."}
    kept = [k for k, c in columns.items() if k not in parents or c.null_count < len(c)]
    names = list(map(tidy, kept))
    return Sample(name, names, [columns[key] for key in kept], np.array(lines), is_sparse=True)


def _scatter(pieces: list[tuple[np.ndarray, pa.Array]], count: int) -> pa.Array:
    """A column of ``count`` rows from the rows and cells of stretches whose types may differ."""
    rows, cells = zip(*pieces, strict=True)
    joined = join_cells(cells)
    places = np.full(count, -1)
    places[np.concatenate(rows)] = np.arange(len(joined))
    return joined.take(pa.array(places, mask=places < 0))


def _records(name: str, data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(map(bytes.decode, io.BytesIO(data)), 1):
        if line.isspace() or line.startswith(("//", "#", "```")):
            continue
        try:
            record, cause = json.loads(line), "is not a JSON object"
        except json.JSONDecodeError as error:
            record, cause = None, f"is not JSON ({error.msg}, at character {error.pos + 1})"
        if not isinstance(record, dict):
            remedy = "write one whole object on each line, with no array around them"
            raise InputError(f"{name}, line {number}: {quote(line.strip())} {cause}; {remedy}")
        yield number, dict(_flat(record, "")) if line.count("{") > 1 else record


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + key
        yield from _flat(value, f"{name}.") if isinstance(value, dict) else [(name, value)]
