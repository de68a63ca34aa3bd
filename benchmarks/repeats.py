"""Repeat a measurement under numbered seeds, and keep each outcome, so that a run can go on."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout

FOLDER = Path("outputs/benchmarks")


def repeat(
    case: str, test: str, count: int, measure: Callable[[np.random.Generator], object]
) -> list:
    """The outcomes of ``count`` repeats. Every test of one case meets the same data.

    A second process skips what this one is working on, so two commands share the work. Delete
    `FOLDER` to measure afresh.
    """
    torch.set_num_threads(1)
    path = FOLDER / test / f"{case}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(f"{path}.lock", timeout=0), path.open("a", buffering=1) as file:
            for index in range(len(path.read_text("utf-8").splitlines()), count):
                outcome = measure(np.random.default_rng([zlib.crc32(case.encode()), index]))
                print(json.dumps(outcome), file=file)
    except Timeout:
        pass
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()[:count]]


def markdown(table: pd.DataFrame, spec: str) -> str:
    """A table for the docs, with its cells in the format ``spec``."""
    rows = [["", *table], ["---"] * (table.shape[1] + 1)]
    rows += [[name, *map(spec.format, values)] for name, values in table.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
