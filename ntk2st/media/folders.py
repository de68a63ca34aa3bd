"""Find the image files in a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ntk2st.errors import InputError

MAX_IMAGES = 100_000
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
_NAMED = 5


class Folder(NamedTuple):
    """The files at any depth under ``path`` that are named as images, and the other files."""

    path: Path
    images: list[Path]
    others: list[Path]

    def listing(self, files: Sequence[Path]) -> str:
        """The first few files, from this folder down, and a count of the rest."""
        named = ", ".join(str(file.relative_to(self.path)) for file in files[:_NAMED])
        return named if len(files) <= _NAMED else f"{named} and {len(files) - _NAMED:,} more"


def search(path: Path) -> Folder:
    """List a folder, but for hidden files and folders.

    Raises:
        InputError: If there are more than `MAX_IMAGES` images.
    """
    folder = Folder(path, [], [])
    for file in _walk(path, set()):
        is_image = file.suffix.lower() in SUFFIXES and file.is_file()
        (folder.images if is_image else folder.others).append(file)
        if len(folder.images) > MAX_IMAGES:
            raise InputError(
                f"{path} has more than {MAX_IMAGES:,} images, the limit for a folder; "
                "compare a random part of them"
            )
    return folder


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    # Data sets are often assembled from links, and a link may lead back to a parent.
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _walk(path, seen) if path.is_dir() else [path]
