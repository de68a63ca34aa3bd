"""One image file as an array of brightness."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ntk2st.errors import InputError

MAX_PIXELS = 150_000_000
# Not every format that Pillow knows: for some it starts another program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_BACKDROP = (128, 128, 128, 255)  # Both black and white drawings show against grey.
_RESAMPLING = Image.Resampling.BILINEAR


class DamagedImage(InputError):
    """A file that is named as an image cannot be decoded."""


class Header(NamedTuple):
    """An image's width and height, and whether it is a JPEG."""

    size: tuple[int, int]
    jpeg: bool


def read_header(path: Path) -> Header:
    """What a file says of its image, which is not decoded."""
    with _opened(path) as image:
        return Header(image.size, image.format in ("JPEG", "MPO"))  # Cameras write both.


def read_pixels(path: Path, side: int) -> np.ndarray:
    """The upright image, stretched to a square: float32 ``(3, side, side)``, with white at 1."""
    with _opened(path) as image:
        # A photograph decodes several times faster at an eighth of its size.
        image.draft(None, (4 * side, 4 * side))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            # Pillow's conversion to eight bits would clip these, rather than scale them.
            white = 1 if image.mode == "F" else 65535
            deep = Image.fromarray(np.asarray(image, dtype=np.float32) / white)
            grey = np.asarray_chkfinite(deep.resize((side, side), _RESAMPLING))
            return np.stack([grey] * 3)
        small = _opaque(image).resize((side, side), _RESAMPLING)
        return np.asarray(small, dtype=np.float32).transpose(2, 0, 1) / 255


def thumbnail(path: Path, side: int) -> Image.Image:
    """The image, square as it was compared, for a report."""
    return as_image(read_pixels(path, min(side, max(read_header(path).size))), side)


def as_image(pixels: np.ndarray, side: int) -> Image.Image:
    """Pixels ``(1 or 3, height, width)`` with white at 1, shrunk to at most this side."""
    levels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    image = Image.fromarray(np.broadcast_to(levels, (3, *levels.shape[1:])).transpose(1, 2, 0))
    image.thumbnail((side, side))
    return image


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # The colour under a clear pixel is an editor's leftover.
        backdrop = Image.new("RGBA", image.size, _BACKDROP)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Pillow warns of odd metadata, and of sizes that are within our limit.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is over the limit of {MAX_PIXELS / 1e6:g} megapixels; shrink or remove it"
        ) from None
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Each decoder fails in its own way.
        raise DamagedImage(f"{path} cannot be read as an image") from error
