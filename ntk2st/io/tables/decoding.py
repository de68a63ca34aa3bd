"""The text of a file, which may be compressed."""

import gzip
import io
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer

from ntk2st.errors import InputError
from ntk2st.io.tables.limits import check_size
from ntk2st.storage import reading

_LONG = 100_000_000  # Bytes that are cheap to hold.
_MOST_PACKED = 100  # Real tables shrink 3 to 30 times.


def each_encoding(given: Sequence[str], count: int) -> list[str | None]:
    """The encoding of each of ``count`` files, from none, one for all, or one each."""
    names = [given] if isinstance(given, str) else list(map(str, given or ()))
    if len(names) > count:
        raise InputError(f"--encoding is for text files, at most once each, and there are {count}")
    return [names[index % len(names)] if names else None for index in range(count)]


def read_text(path: Path, encoding: str | None, notes: list[str]) -> bytes:
    """A file's text as UTF-8, with bare line feeds between its lines and none at its end."""
    data = _read_bytes(path)
    # Judging just one character, the library takes the first encoding that decodes the file. Its
    # ranking suits prose, and would take a table's UTF-8 "−0.25" for cp1252.
    match = None if encoding else charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=9, preemptive_behaviour=False,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
    ).best()  # fmt: skip
    try:
        text = data.decode(encoding).removeprefix("\ufeff") if encoding else str(match or "\0")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown; name one such as cp1250") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not {encoding} text at line {line}; see --encoding") from None
    if "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"{path} is not readable as text; save it as UTF-8, or give --encoding")
    if "utf" not in (taken := match.encoding if match else str(encoding)).lower():
        notes.append(
            f"{path} was read as {taken}. If some or all of it is in another encoding, "
            "its letters are garbled and the samples may seem to differ; give its own --encoding."
        )
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\n ").encode()


def _read_bytes(path: Path) -> bytes:
    measure_texts(str(path), [path])
    with _open(path) as file:
        return file.read()


def _open(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def measure_texts(name: str, paths: Sequence[Path]) -> None:
    """Refuse text files that together are past a limit, without ever holding them."""
    stored = sum(path.stat().st_size for path in paths)
    check_size(name, 0, 0, text=stored)
    # A pipe, whose size is 0, can be read only once.
    if stored <= _LONG * all(path.suffix.lower() != ".gz" for path in paths):
        return
    size, rows = 0, -1000  # Titles are no rows.
    for path in paths:
        with reading(path), _open(path) as file:
            head, rows = (block := file.read(1 << 22)), rows - 1
            width = max(map(head.count, b",;\t|")) // (head.count(b"\n") + 1)
            are_rows = not any(line.count(b'"') % 2 for line in head.split(b"\n", 1000)[:-1])
            while block:
                size, rows = size + len(block), rows + block.count(b"\n") * are_rows
                check_size(name, rows, width, text=size)
                if size > max(3 * _LONG, _MOST_PACKED * stored):
                    raise InputError(
                        f"{name} unpacks to over {_MOST_PACKED} times its size and {size:,} bytes; "
                        "if it is a table, unpack it first"
                    )
                block = file.read(1 << 22)
