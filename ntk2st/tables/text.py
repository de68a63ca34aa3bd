"""The text of a file, which may be compressed."""

import gzip
from pathlib import Path

import charset_normalizer

from ntk2st.errors import InputError
from ntk2st.tables import limits

_BLOCK = 1 << 24


def read_text(path: Path) -> bytes:
    """A file's text as UTF-8, with a bare line feed at the end of each line."""
    match = charset_normalizer.from_bytes(
        _read_bytes(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    text = "\0" if match is None else str(match)
    del match
    # A few NULs are padding, which fixed-width exports leave after a text.
    if "\0" in text[:1000].partition("\n")[0] or "\1" in text[:1000]:
        raise InputError(f"{path} is not readable as text; save it as UTF-8")
    data = text.encode()
    del text
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _read_bytes(path: Path) -> bytes:
    limits.check_bytes(str(path), path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    blocks, size = [], 0
    with gzip.open(path) as file:
        while block := file.read(_BLOCK):
            size += len(block)
            limits.check_bytes(str(path), size)
            blocks.append(block)
    return b"".join(blocks)
