"""Two folders of images as one table."""

import hashlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ntk2st.errors import InputError
from ntk2st.io import tables
from ntk2st.io.encoders import ImageEncoder, encode_distinct, progress
from ntk2st.io.pixels import DamagedImage, Header, read_header, read_pixels
from ntk2st.io.tables.table import Table, label_frame
from ntk2st.storage import walk

MAX_IMAGES = 100_000
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
_NAMED = 5
_MANY = 100  # More images than these are no plots of the tables beside them.

FILE = "file"
MAX_SIDE = 32
Value = TypeVar("Value")


class Folder(NamedTuple):
    """The files at any depth under ``path`` that are named as images, and the other files.

    Each is its path from there, as text, which takes a fraction of the memory of a `Path`.
    """

    path: Path
    images: list[str]
    others: list[str]


def read_images(x: Path, y: Path, encoder: str | None = None, device: str = "cpu") -> Table:
    """Read the images in two folders, at any depth.

    Args:
        x: The first folder.
        y: The second.
        encoder: A model of timm, by name or folder. Without one the pixels are compared.
        device: Where the encoder runs.

    Returns:
        A table whose column `FILE` has the paths. Its features are embeddings ``(n, d)``, or
        pixels ``(n, c, side, side)`` with white at 1, where c is 1 if every image is grey.

    Raises:
        InputError: If a limit is passed, or a folder has under two images or holds the other.
    """
    check_apart(x, y)
    folders = search(x, MAX_IMAGES), search(y, MAX_IMAGES)
    paths = [folder.path / name for folder in folders for name in folder.images]
    # Headers first, so that an image over the limit is refused before any is decoded.
    headers = _readable(read_header, paths, "Checking images")
    for folder in folders:
        _kept(folder, headers)
    found = _embeddings(list(headers), encoder, device) if encoder else _pixels(headers)

    first, second = (_kept(folder, found) for folder in folders)
    notes = [note for folder in folders for note in left_out(folder, _damaged(folder, found))]
    notes += unlike(*(Counter(headers[path] for path in side) for side in (first, second)))
    return Table(
        label_frame(FILE, list(map(str, first + second))),
        len(first),
        (str(x), str(y)),
        notes=tuple(notes),
        features=np.stack([found[path] for path in first + second]),
    )


def holds_tables(folder: Path) -> bool:
    """Whether a folder is one of tables with a few plots at most, and not of images with labels."""
    images = count = 0
    for name in map(str.lower, islice(walk(folder), MAX_IMAGES)):
        images += name.endswith(tuple(SUFFIXES))
        count += name.endswith(tables.SUFFIXES)
        if images > _MANY:
            return False
    return count > (2 * images if images > 1 else 0)


def check_apart(x: Path, y: Path) -> None:
    """Refuse a folder that holds the other."""
    for inner, outer in ((x, y), (y, x)):
        if outer.resolve() in inner.resolve().parents:
            raise InputError(f"{inner} lies inside {outer}, so its images would be in both samples")


def _pixels(headers: dict[Path, Header]) -> dict[Path, np.ndarray]:
    side = min(MAX_SIDE, max(max(header.size) for header in headers.values()))
    found = _readable(lambda path: read_pixels(path, side), list(headers), "Reading images")
    grey = all((pixels == pixels[0]).all() for pixels in found.values())
    return {path: pixels[:1] for path, pixels in found.items()} if grey else found


def _embeddings(paths: list[Path], encoder: str, device: str) -> dict[Path, np.ndarray]:
    model = ImageEncoder(encoder, device)

    def read(path: Path) -> np.ndarray:
        return read_pixels(path, model.side)

    # At an encoder's size the pixels would not all fit in memory, so they are read twice.
    digests = _readable(lambda path: _digest(read(path)), paths, "Reading images")
    embeddings = encode_distinct(
        lambda batch: model(list(map(read, batch))), list(digests), list(digests.values())
    )
    return dict(zip(digests, embeddings, strict=True))


def _digest(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(pixels.tobytes()).digest()


def _readable(
    read: Callable[[Path], Value], paths: Sequence[Path], doing: str
) -> dict[Path, Value]:
    found = {}
    for path in progress(paths, doing):
        with suppress(DamagedImage):
            found[path] = read(path)
    return found


def _kept(folder: Folder, readable: Container[Path]) -> list[Path]:
    kept = [path for name in folder.images if (path := folder.path / name) in readable]
    check_kept(folder, len(kept), left_out(folder, _damaged(folder, readable)))
    return kept


def _damaged(folder: Folder, readable: Container[Path]) -> list[str]:
    return [name for name in folder.images if folder.path / name not in readable]


def check_kept(folder: Folder, count: int, notes: Iterable[str]) -> None:
    """Refuse a folder with too few readable images, saying what was `left_out`."""
    if count < 2:
        fault = (
            f"{folder.path} has {'only one' if count else 'no'} readable image; a folder needs at "
            "least 2, as PNG, JPEG, WebP, AVIF, GIF, BMP, TIFF or PPM."
        )
        raise InputError(" ".join([fault, *notes]))


def left_out(folder: Folder, damaged: Sequence[str]) -> Iterator[str]:
    """Name the first few files that are no images or are damaged, and count the rest."""
    for names, cause in ((folder.others, "of no known image format"), (damaged, "damaged")):
        if names:
            rest = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
            yield f"Skipped in {folder.path}, as {cause}: {', '.join(names[:_NAMED])}{rest}."


def unlike(x: Counter[Header], y: Counter[Header]) -> Iterator[str]:
    """Warn where the folders were saved differently, in a way that shows in the pixels."""
    traits: dict[str, Callable[[Header], str]] = {
        "resizing": lambda header: "{}x{}".format(*header.size),
        "compression": lambda header: "JPEG" if header.jpeg else "not JPEG",
    }
    for cause, trait in traits.items():
        counts = (Counter(map(trait, side.elements())) for side in (x, y))
        (first, n_x), (second, n_y) = (each.most_common(1)[0] for each in counts)
        if first != second and (n_x > x.total() / 2 or n_y > y.total() / 2):
            yield (
                f"Images are most often {first} in the first folder and {second} in the second. "
                f"The traces of {cause} can be a difference by themselves."
            )


def search(path: Path, limit: int) -> Folder:
    """List a folder, but for hidden files and folders.

    Raises:
        InputError: If there are more than ``limit`` images.
    """
    folder = Folder(path, [], [])
    for name in walk(path):
        file = path / name
        is_image = file.suffix.lower() in SUFFIXES and file.is_file()
        (folder.images if is_image else folder.others).append(name)
        if len(folder.images) > limit:
            raise InputError(
                f"{path} has more than {limit:,} images, the limit for a folder; "
                "compare a random part of them"
            )
    return folder
