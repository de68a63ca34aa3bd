"""Show a user's names and cells as text, whatever they hold."""

import re
import sys

# Control characters, those that reorder or break a line, and what is no character at all.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str, limit: int | None = None) -> str:
    r"""The text on one line, with control characters spelt out, and cut to ``limit``.

    Example:
        >>> print(printable("größe\x1b[2J\n"), printable("a long name", limit=9))
        größe\x1b[2J\n a long...
    """
    if limit is not None and len(text) > limit:
        text = text[: limit - 3] + "..."
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def show(text: str) -> None:
    """Print, spelling out whatever standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
