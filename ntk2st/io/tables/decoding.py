"""The text of a file, which may be compressed."""

import gzip
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer

from ntk2st.errors import InputError
from ntk2st.io.tables.limits import check_bytes, check_size

# A file that unpacks to this many bytes, and to this many times its size, only repeats itself.
_BOMB_BYTES, _BOMB_RATIO = 500_000_000, 200


def each_encoding(given: Sequence[str], count: int) -> list[str | None]:
    """The encoding of each of ``count`` files, from none, one for all, or one each."""
    names = [given] if isinstance(given, str) else list(map(str, given or ()))
    if len(names) > count:
        raise InputError(f"--encoding is for text files, at most once each, and there are {count}")
    for name in names:
        try:
            "".encode(name)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {name!r} is unknown; name one such as cp1250") from None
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
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text; give its own --encoding") from None
    if "utf" not in (encoding or (match.encoding if match else "")).lower():
        _check_utf8(path, data, encoding, notes)
    if "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"{path} is not readable as text; save it as UTF-8, or give --encoding")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\n ").encode()


def _check_utf8(path: Path, data: bytes, encoding: str | None, notes: list[str]) -> None:
    """Say that a file was not read as Unicode, and refuse a guess that would garble most of it."""
    lines = enumerate(data.splitlines(), 1)
    valid = {n: "\ufffd" not in s.decode(errors="replace") for n, s in lines if not s.isascii()}
    mostly = 2 * sum(valid.values()) >= len(valid) > 0
    if mostly and not encoding:
        where = f"{path}, line {min(valid, key=valid.__getitem__)}"
        raise InputError(f"{where} is not UTF-8, unlike others; save it so, or give --encoding")
    if mostly or not encoding:
        notes.append(
            f"{path} was read as {encoding or 'cp1252'}{', but looks like UTF-8' * mostly}. If its "
            "letters come out wrong, the samples may seem to differ; give its own --encoding."
        )


def _read_bytes(path: Path) -> bytes:
    name, stored = str(path), path.stat().st_size
    check_bytes(name, stored)
    size, rows, quoted = 0, 0, False
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        # Measured first, so that a file past a limit is never held. A pipe can be read only once.
        while stored and (block := file.read(1 << 22)):
            size, quoted = size + len(block), quoted or b'"' in block
            rows += 0 if quoted else block.count(b"\n")
            check_bytes(name, size)
            check_size(name, rows - 1000, 0)  # Titles and notes are no rows.
            if size > _BOMB_BYTES / 5 and size > raw.tell() * max(
                _BOMB_RATIO, _BOMB_BYTES / stored
            ):
                cause = f"unpacks to over the limit of {_BOMB_RATIO} times its size"
                raise InputError(f"{name} {cause}; if that is right, unpack it first")
        if stored:
            file.seek(0)
        return file.read()
