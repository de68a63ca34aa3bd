"""Find the image files in a folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ntk2st.errors import InputError

MAX_IMAGES = 100_000
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
_NAMED = 5


def find_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images at any depth, and the other files. Hidden files and folders are in neither.

    Raises:
        InputError: If there are more than `MAX_IMAGES` images.
    """
    images: list[Path] = []
    others: list[Path] = []
    for path in _walk(folder, set()):
        (images if path.suffix.lower() in SUFFIXES else others).append(path)
        if len(images) > MAX_IMAGES:
            raise InputError(
                f"{folder} has more than {MAX_IMAGES:,} images, the limit for a folder; "
                "compare a random part of them"
            )
    return images, others


def listing(paths: Sequence[Path], folder: Path) -> str:
    """The first few paths, from ``folder`` down, and a count of the rest."""
    named = ", ".join(str(path.relative_to(folder)) for path in paths[:_NAMED])
    return named if len(paths) <= _NAMED else f"{named} and {len(paths) - _NAMED:,} more"


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    # Data sets are often assembled from links, and a link may lead back to a parent.
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), seen)
        else:
            yield Path(entry)
