"""Problems with more rows than memory holds, and the one of any two torch Datasets."""

import os
import zlib
from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from ntk2st.data.finite import Finite, partition
from ntk2st.data.reading import Pool, chunked, lent_generators, loaded, read_digests, read_rows
from ntk2st.data.samples import Samples
from ntk2st.data.stream import Stream
from ntk2st.errors import InputError, check_integer
from ntk2st.io.encoders import progress
from ntk2st.networks.scoring import as_rows
from ntk2st.seeding import Seed

MAX_HELD_BYTES = 2 * 10**9
_PARTS = ("train", "test", "population")
_USUAL_WORKERS = 4


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over all the rows found, before any is split off.

    Attributes:
        pool: The usable rows: ``n_x`` of the first sample, then ``n_y`` of the second.
        checksum: Of their values.
        notes: Reasons to doubt a verdict on them.
    """

    pool: Pool
    n_x: int
    n_y: int
    checksum: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Streamed(Finite):
    """Two samples that a run reads as it needs them. With ``same``, random halves of the first.

    `draw` and `population` read all their rows into memory, for a study. A run takes `subsets`.

    Attributes:
        n_population: Rows of each sample set aside to stand for p and q, before the rest is
            split. By default, whatever ``n_train`` and ``n_test`` leave over.
        n_logged: Rows of each sample, in each of the three parts, that a run keeps in memory for
            its curves and analyses.
        workers: DataLoader workers of each process; by default up to 4, leaving it a core.
    """

    n_population: int | None = None
    n_logged: int = 256
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("data.n_logged", self.n_logged, 2)
        if self.n_population is not None:
            check_integer("data.n_population", self.n_population, 0)
        if self.workers is not None:
            check_integer("data.workers", self.workers, 0, 256)

    @property
    def survey(self) -> Survey:
        raise NotImplementedError

    @property
    def checksum(self) -> int:
        """Of the values of all the rows."""
        return self.survey.checksum

    @property
    def readers(self) -> int:
        """The number of workers."""
        if self.workers is not None:
            return self.workers
        affinity = getattr(os, "sched_getaffinity", None)
        return min(_USUAL_WORKERS, (len(affinity(0)) if affinity else os.cpu_count() or 1) - 1)

    def draw(self, seed: Seed) -> tuple[Samples, Samples]:
        train, test, _ = self.streams(seed)
        assert train and test
        self._check_held(len(train) + len(test))
        return Samples(train.read(train.keys()), train.n_x), Samples(
            test.read(test.keys()), test.n_x
        )

    def population(self, seed: Seed) -> Samples | None:
        if not (rest := self.streams(seed)[2]):
            return None
        self._check_held(len(rest))
        return Samples(rest.read(rest.keys()), rest.n_x)

    def subsets(self, seed: Seed) -> tuple[Samples, Samples, Samples | None]:
        """The first ``n_logged`` rows a side of each of `streams`, which comes with them."""

        def subset(stream: Stream) -> Samples:
            x, y = (part[: self.n_logged] for part in np.split(stream.keys(), [stream.n_x]))
            return Samples(stream.read(np.concatenate([x, y])), len(x), stream=stream)

        train, test, rest = self.streams(seed)
        assert train and test
        return subset(train), subset(test), subset(rest) if rest else None

    def streams(self, seed: Seed) -> list[Stream | None]:
        """The training, test and population rows; None for a part that lacks a sample."""
        places, aside = self._places(seed), self.n_population or 0
        if (smaller := min(places.n_x, places.n_y)) < (
            needed := (self.n_train or 1) + (self.n_test or 1) + aside
        ):
            halved = ", as data.same halves the first" if self.same else ""
            raise InputError(
                f"a sample of {smaller:,} rows{halved} is too small for data.n_train="
                f"{self.n_train}, data.n_test={self.n_test} and data.n_population="
                f"{self.n_population}, which need {needed:,}; lower one of them"
            )
        if aside:
            population, places, _ = partition(places, seed, aside)
        train, test, rest = partition(places, seed, self.n_train, self.n_test)
        parts = train, test, population if aside else rest if self.n_population is None else None
        return [
            Stream(self.survey.pool, part.rows.numpy(), part.n_x, seed, name, self.readers)
            if part and part.n_x and part.n_y
            else None
            for name, part in zip(_PARTS, parts, strict=True)
        ]

    def row_bytes(self) -> int:
        """The size of one row in memory."""
        return read_rows(self.survey.pool, np.zeros((1, 2), dtype=int)).nbytes

    def _places(self, seed: Seed) -> Samples:
        n_x, n_y = self.survey.n_x, self.survey.n_y
        if self.same:
            return Samples(torch.from_numpy(seed.generator("pools").permutation(n_x)), n_x // 2)
        return Samples(torch.arange(n_x + n_y), n_x)

    def _check_held(self, rows: int) -> None:
        if (nbytes := rows * self.row_bytes()) > MAX_HELD_BYTES:
            raise InputError(
                f"only ntk2st train with method=split streams its rows, and these {rows:,} would "
                f"take {nbytes / 1e9:,.1f} GB in memory, over the limit of "
                f"{MAX_HELD_BYTES / 1e9:g}; set data.n_train and data.n_test, or lower them"
            )


@dataclass(frozen=True, kw_only=True)
class Datasets(Streamed):
    """Two map-style torch Datasets, whose rows a network gets as they are.

    An item is a tensor, an array, or a tuple whose first entry is one. Augmentations that draw from
    the global generators of torch, NumPy or ``random`` are seeded for each row and epoch.
    """

    x: Any
    y: Any = None

    @cached_property
    def survey(self) -> Survey:
        with lent_generators() as reseed:
            reseed(0)
            pool = _Items([self.x] if self.same else [self.x, self.y])
        n_x, n = len(self.x), len(pool)
        keys = np.stack([np.arange(n), Seed(0).generator("survey").integers(0, 2**32, n)], axis=1)
        chunks = chunked(keys)
        checksum, digests = n_x, loaded(partial(read_digests, pool), chunks, self.readers)
        for each, _ in zip(digests, progress(chunks, "Checking rows"), strict=True):
            checksum = zlib.crc32(each.tobytes(), checksum)
        ends = keys[[0, n_x - 1, n - 1]].repeat(8, axis=0)
        if (read_digests(pool, ends).reshape(3, 8) == read_digests(pool, ends[::8])[:, None]).all():
            return Survey(pool, n_x, n - n_x, checksum)
        note = (
            "A Dataset gives another row each time, from a generator of its own. So the run cannot "
            "be repeated, and a resumed one would not notice changed rows; draw from torch's."
        )
        return Survey(pool, n_x, n - n_x, zlib.crc32(f"{n_x} {n}".encode()), (note,))


class _Items:
    """The items of one or two Datasets as rows of one shape and dtype."""

    digests: np.ndarray | None = None

    def __init__(self, datasets: list[Any]) -> None:
        for name, dataset in zip("xy", datasets, strict=False):
            indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
            if not indexed or isinstance(dataset, str | bytes | dict | IterableDataset):
                raise InputError(
                    f"data.{name} must be a map-style Dataset, with __len__ and __getitem__, "
                    f"got {type(dataset).__name__}"
                )
            if not len(dataset):
                raise InputError(f"data.{name} has no rows")
        self.datasets, self.n_x = datasets, len(datasets[0])
        firsts = [self._row(place) for place in (0, self.n_x)[: len(datasets)]]
        self.shape, self.floating = firsts[0].shape, firsts[0].is_floating_point()
        self.dtype = torch.promote_types(firsts[0].dtype, firsts[-1].dtype)
        if self.dtype in (torch.float16, torch.bfloat16):
            self.dtype = torch.float32

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    def __getitem__(self, place: int) -> Tensor:
        name, row = self.name(place), self._row(place)
        if (row.shape, row.is_floating_point()) != (self.shape, self.floating):
            raise InputError(
                f"{name} is {row.dtype} of shape {tuple(row.shape)}, but data.x[0] has "
                f"{'floats' if self.floating else 'integers'} of shape {tuple(self.shape)}; give "
                "both Datasets the same transform"
            )
        return row.to("cpu", self.dtype, copy=True)  # A Dataset may fill one buffer again.

    def name(self, place: int) -> str:
        return f"data.x[{place}]" if place < self.n_x else f"data.y[{place - self.n_x}]"

    def _row(self, place: int) -> Tensor:
        side, name = int(place >= self.n_x), self.name(place)
        try:
            item = self.datasets[side][place - side * self.n_x]
        except MemoryError:
            raise
        except Exception as error:  # The user's code fails in its own way.
            raise InputError(f"{name} cannot be read ({error!r}); repair or remove it") from error
        row = item[0] if isinstance(item, tuple) and item else item
        try:
            row = row[None] if isinstance(row, Tensor) else np.asarray(row)[None]
            return torch.atleast_1d(as_rows(row, name)[0])
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(
                f"{name} must be a tensor, an array of numbers, or a tuple that starts with one, "
                f"got {type(item).__name__}"
            ) from None
