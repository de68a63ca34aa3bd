"""Read the rows of a map-style Dataset, alike in any number of DataLoader workers."""

import atexit
import hashlib
import random
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ntk2st.errors import InputError
from ntk2st.seeding import kept_random_state

CHUNK = 64  # Rows that a worker reads at a time, outside training.
DIGEST = np.dtype("V16")


class Pool(Protocol):
    """The rows of both samples, by number."""

    @property
    def digests(self) -> np.ndarray | None:
        """The `digest` of each row, unless a row may differ from one read to the next."""

    def __getitem__(self, place: int) -> Tensor: ...

    def name(self, place: int) -> str:
        """What its owner calls a row."""


def digest(row: Tensor) -> bytes:
    """Sixteen bytes that stand for a row's values."""
    values = row.contiguous().flatten().view(torch.uint8).numpy()
    return hashlib.sha256(values.data).digest()[: DIGEST.itemsize]


def chunked(items: Any) -> list[Any]:
    """Consecutive slices of `CHUNK` items."""
    return [items[start : start + CHUNK] for start in range(0, len(items), CHUNK)]


def read_rows(pool: Pool, keys: np.ndarray) -> Tensor:
    """The rows for ``keys`` ``(n, 2)``: each one's place, and the seed of its augmentation."""
    rows = []
    with lent_generators() as reseed:
        for place, seed in keys.tolist():
            reseed(seed)
            rows.append(pool[place])
    return torch.stack(rows)


def read_digests(pool: Pool, keys: np.ndarray) -> np.ndarray:
    """The `digest` of each of `read_rows`."""
    return np.array([digest(row) for row in read_rows(pool, keys)], DIGEST)


def loaded(read: Any, requests: Iterable[Any], workers: int) -> Iterator[Any]:
    """``read(request)`` for each in turn, worked out ahead by so many further processes."""
    if not workers:
        yield from map(read, requests)
        return
    loader = DataLoader(
        _Requests(read),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        collate_fn=_as_it_is,
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),  # Or it would draw from the global one.
    )
    # Workers end when their iterator is dropped. At exit Python would send them SIGTERM instead.
    held = [iter(loader)]
    atexit.register(held.clear)
    try:
        while (answer := next(held[0], None)) is not None:
            if isinstance(answer, Exception):
                raise answer
            yield answer
    finally:
        atexit.unregister(held.clear)
        held.clear()


class _Requests(Dataset[Any]):
    def __init__(self, read: Any) -> None:
        self.read = read

    def __getitem__(self, request: Any) -> Any:
        try:
            return self.read(request)
        except (InputError, OSError) as error:  # Raised here, its message would get a traceback.
            return error


def _as_it_is(answer: Any) -> Any:
    return answer


def _leave_signals_to_parent(worker: int) -> None:
    """A terminal and SLURM signal every process, and a run needs rows until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def lent_generators() -> Iterator[Callable[[int], None]]:
    """Give a function that seeds the global generators of torch, NumPy and Python, for a while."""

    def reseed(seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)

    with kept_random_state():
        of_numpy, of_python = np.random.get_state(), random.getstate()
        try:
            yield reseed
        finally:
            np.random.set_state(of_numpy)
            random.setstate(of_python)
