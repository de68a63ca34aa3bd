"""Two folders of images, read as training needs them."""

import math
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ntk2st.data.reading import DIGEST, chunked, digest, loaded
from ntk2st.data.scaling import SGD_SQUARED_LENGTH
from ntk2st.data.streamed import Streamed, Survey
from ntk2st.errors import InputError, check_integer
from ntk2st.io.encoders import progress
from ntk2st.io.image_folders import Folder, check_apart, check_kept, left_out, search, unlike
from ntk2st.io.pixels import DamagedImage, Header, read_header, read_pixels

MAX_IMAGE_SIZE = 1024
MAX_STREAMED_IMAGES = 10_000_000
_REPEATED = 0.01  # The share of a folder's images that may be copies without a warning.


@dataclass(frozen=True, kw_only=True)
class Folders(Streamed):
    """The images in two folders, at any depth, decoded and resized as by ``ntk2st test``.

    A row is ``(channels, image_size, image_size)`` with white at 1, and has one channel if every
    image is grey. A damaged file is left out before the split.
    """

    x: str | os.PathLike[str]
    y: str | os.PathLike[str] | None = None
    image_size: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("data.image_size", self.image_size, 1, MAX_IMAGE_SIZE)

    @cached_property
    def survey(self) -> Survey:
        paths = self._paths()
        sides = [
            _Side(search(path, MAX_STREAMED_IMAGES), self.image_size, self.readers)
            for path in paths
        ]
        digests = np.concatenate([side.digests for side in sides])
        pool = ImageFiles(
            paths,
            np.concatenate([side.names for side in sides]),
            digests,
            n_x := len(sides[0].names),
            (1 if all(side.grey for side in sides) else 3, self.image_size),
        )
        notes = [note for side in sides for note in side.notes]
        if not self.same:
            notes += [*unlike(sides[0].headers, sides[1].headers), *_copies(paths, sides)]
        checksum = zlib.crc32(digests.tobytes(), n_x)
        return Survey(pool, n_x, len(digests) - n_x, checksum, tuple(notes))

    def _paths(self) -> list[Path]:
        given = {"x": self.x} if self.same else {"x": self.x, "y": self.y}
        if None in given.values():
            raise InputError(
                "data=folders needs data.x=FOLDER, and data.y=FOLDER or data.same=true"
            )
        paths = [Path(str(value)).expanduser() for value in given.values()]
        for name, path in zip(given, paths, strict=True):
            if not path.is_dir():
                fault = "is a file; for tables, use data=files" if path.exists() else "is not there"
                raise InputError(f"data.{name} must be a folder of images, but {path} {fault}")
        check_apart(paths[0], paths[-1])
        return paths


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """The readable images of both folders.

    Attributes:
        folders: Where they are.
        names: Their paths from there, as an array of bytes, which forked workers share.
        digests: Of their pixels in three channels.
        n_x: How many are in the first folder.
        size: The channels, and the pixels a side.
    """

    folders: Sequence[Path]
    names: np.ndarray
    digests: np.ndarray
    n_x: int
    size: tuple[int, int]

    def name(self, place: int) -> str:
        return os.fsdecode(self.names[place])

    def path(self, place: int) -> Path:
        return self.folders[int(place >= self.n_x)] / self.name(place)

    def __getitem__(self, place: int) -> Tensor:
        path, (channels, side) = self.path(place), self.size
        with suppress(DamagedImage):
            pixels = _pixels(path, side)
            if digest(pixels) == self.digests[place].tobytes():
                return pixels[:channels]
        raise InputError(f"{path} has changed since the run began; put it back, and resume")


class CentredPixels(nn.Module):
    """Pixels in [0, 1], with mid-grey at 0 and times a constant, for plain SGD to be stable on.

    With ``shape``, no row of that shape is then longer than `Scaling.for_plain_sgd` makes them.
    """

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.factor = 2 * math.sqrt(SGD_SQUARED_LENGTH / math.prod(shape)) if shape else 1.0

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - 0.5) * self.factor


class _Side:
    """One folder, with every image decoded once: a cut-off file has a sound header."""

    def __init__(self, folder: Folder, side: int, workers: int) -> None:
        self.headers: Counter[Header] = Counter()
        self.grey, damaged, digests = True, set(), bytearray()
        chunks = chunked(folder.images)
        examined = loaded(partial(_examine, folder.path, side), chunks, workers)
        for found, names in zip(examined, progress(chunks, "Checking images"), strict=True):
            for name, each in zip(names, found, strict=True):
                if each is None:
                    damaged.add(name)
                else:
                    self.headers[each[0]] += 1
                    self.grey &= each[1]
                    digests += each[2]
        kept = [name for name in folder.images if name not in damaged]
        self.notes = list(left_out(folder, [name for name in folder.images if name in damaged]))
        check_kept(folder, len(kept), self.notes)
        self.names = np.array([os.fsencode(name) for name in kept])
        self.digests = np.frombuffer(digests, DIGEST)


def _examine(folder: Path, side: int, names: list[str]) -> list[tuple[Header, bool, bytes] | None]:
    """Each image's header, whether it is grey, and its digest; or None if it is damaged."""

    def examine(path: Path) -> tuple[Header, bool, bytes] | None:
        with suppress(DamagedImage):
            pixels = _pixels(path, side)
            return read_header(path), bool((pixels == pixels[0]).all()), digest(pixels)
        return None

    return [examine(folder / name) for name in names]


def _pixels(path: Path, side: int) -> Tensor:
    # A file of floats, or of 32-bit integers, may hold values past black and white.
    return torch.from_numpy(read_pixels(path, side).clip(0, 1))


def _copies(paths: list[Path], sides: list[_Side]) -> Iterator[str]:
    """Warn of images that may be both trained on and tested."""
    distinct = [np.unique(side.digests) for side in sides]
    for path, side, each in zip(paths, sides, distinct, strict=True):
        if (copies := len(side.digests) - len(each)) > _REPEATED * len(side.digests):
            yield (
                f"{copies:,} of the {len(side.digests):,} images in {path} are copies of others "
                "there. Unless they recur by chance, that can be a false alarm by itself."
            )
    shared = len(np.intersect1d(distinct[0], distinct[1], assume_unique=True))
    if shared > _REPEATED * min(map(len, distinct)):
        yield f"{shared:,} images are in both folders, which can hide a difference in the others."
