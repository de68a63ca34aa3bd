"""The text of a file, which may be compressed."""

import gzip
from pathlib import Path

import charset_normalizer

from ntk2st.errors import InputError
from ntk2st.tables.limits import check_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> bytes:
    """A file's text as UTF-8, with bare line feeds between its lines and none at its end."""
    text = _decode(_read_bytes(path))
    if "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"{path} is not readable as text; save it as UTF-8")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\n ")
    return text.encode()


def _decode(data: bytes) -> str:
    # The library's own ranking suits prose: it takes a table's UTF-8 "−0.25" for cp1252.
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=9)
    return str(min(matches, key=lambda match: match.encoding == "cp1252", default="\0"))


def _read_bytes(path: Path) -> bytes:
    check_bytes(str(path), path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    blocks, size = [], 0
    with gzip.open(path) as file:
        while block := file.read(1 << 24):
            size += len(block)
            check_bytes(str(path), size)
            blocks.append(block)
    return b"".join(blocks)
