"""Writing a file whole or not at all, and reading one that may be damaged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ntk2st.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of ``path`` only once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = str(path)  # A full disk names no file.
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a text file all at once or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to make sense of a stored file into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).splitlines() or [""])[0][:200]
        raise InputError(f"cannot read {path} ({type(error).__name__}: {cause})") from None
