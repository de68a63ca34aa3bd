"""Lending signals to a handler."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def on_stop_signal(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Send Ctrl-C and SIGTERM to ``handler`` for the length of the block."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
