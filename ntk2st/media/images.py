"""Two folders of images as one table."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from ntk2st.errors import InputError
from ntk2st.media.encoders import ImageEncoder, encode_distinct, progress
from ntk2st.media.folders import find_images, listing
from ntk2st.media.labels import label_frame
from ntk2st.media.pixels import DamagedImage, image_size, read_pixels
from ntk2st.tables.table import Table

FILE = "file"
MAX_SIDE = 32
Value = TypeVar("Value")


def read_images(x: Path, y: Path, encoder: str | None = None) -> Table:
    """Read the images in two folders, at any depth.

    Args:
        x: The first folder.
        y: The second.
        encoder: A model of timm, by name or folder. Without one the pixels are compared.

    Returns:
        A table whose column `FILE` has the paths. Its features are embeddings ``(n, d)``, or
        pixels ``(n, c, side, side)`` with white at 1, where c is 1 if every image is grey.

    Raises:
        InputError: If a limit is passed, or a folder has under two images or holds the other.
    """
    for inner, outer in ((x, y), (y, x)):
        if outer.resolve() in inner.resolve().parents:
            raise InputError(f"{inner} lies inside {outer}, so its images would be in both samples")
    (in_x, others_x), (in_y, others_y) = find_images(x), find_images(y)
    # Headers first, so that an image over the limit is refused before any is decoded.
    sizes = _readable(image_size, in_x + in_y, "Checking images")
    kept_x, kept_y = _kept(x, in_x, sizes), _kept(y, in_y, sizes)

    model = None if encoder is None else ImageEncoder(encoder)
    side = model.side if model else min(MAX_SIDE, max(map(max, sizes.values())))
    read = _digest if model else read_pixels
    contents = _readable(lambda path: read(path, side), kept_x + kept_y, "Reading images")
    kept_x, kept_y = _kept(x, in_x, contents), _kept(y, in_y, contents)
    paths = kept_x + kept_y
    rows = [contents[path] for path in paths]
    if model:
        features = encode_distinct(
            lambda batch: model([read_pixels(path, side) for path in batch]), paths, rows
        )
    else:
        channels = 1 if all((row == row[0]).all() for row in rows) else 3
        features = np.stack([row[:channels] for row in rows])

    notes = [
        *_left_out(x, others_x, [path for path in in_x if path not in contents]),
        *_left_out(y, others_y, [path for path in in_y if path not in contents]),
        *_unlike_sizes([sizes[path] for path in kept_x], [sizes[path] for path in kept_y], side),
    ]
    frame = label_frame(FILE, list(map(str, paths)))
    return Table(frame, len(kept_x), (str(x), str(y)), notes=tuple(notes), features=features)


def _readable(
    read: Callable[[Path], Value], paths: Sequence[Path], doing: str
) -> dict[Path, Value]:
    found = {}
    for path in progress(paths, doing):
        with suppress(DamagedImage):
            found[path] = read(path)
    return found


def _kept(folder: Path, paths: list[Path], readable: dict[Path, Value]) -> list[Path]:
    kept = [path for path in paths if path in readable]
    if len(kept) < 2:
        damaged = [path for path in paths if path not in readable]
        cause = f" (damaged: {listing(damaged, folder)})" if damaged else ""
        raise InputError(
            f"{folder} has {len(kept)} readable image(s){cause}; a folder needs at least 2, "
            "as PNG, JPEG, WebP, AVIF, GIF, BMP, TIFF or PPM"
        )
    return kept


def _digest(path: Path, side: int) -> bytes:
    """Stands for the pixels, which at an encoder's size would not all fit in memory."""
    return hashlib.sha256(read_pixels(path, side).tobytes()).digest()


def _left_out(folder: Path, others: list[Path], damaged: list[Path]) -> list[str]:
    return [
        f"Skipped {len(paths):,} {kind} in {folder}: {listing(paths, folder)}."
        for paths, kind in ((others, "file(s) of no known image format"), (damaged, "damaged image(s)"))
        if paths
    ]


def _unlike_sizes(x: list[tuple[int, int]], y: list[tuple[int, int]], side: int) -> list[str]:
    (usual_x, count_x), (usual_y, count_y) = (Counter(each).most_common(1)[0] for each in (x, y))
    if usual_x == usual_y or (count_x <= len(x) / 2 and count_y <= len(y) / 2):
        return []
    return [
        f"The commonest image size is {usual_x[0]}x{usual_x[1]} in the first folder and "
        f"{usual_y[0]}x{usual_y[1]} in the second. All were resized to {side}x{side}, "
        "and the traces of resizing can be a difference by themselves."
    ]
