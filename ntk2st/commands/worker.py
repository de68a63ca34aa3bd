"""Further processes of a job on this machine. The first starts them, and speaks for them.

This module imports nothing heavy.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ntk2st.errors import InputError, InterruptedRun, LostProcess, lack_of_memory
from ntk2st.terminal import forgiving_streams, note

_GRACE_SECONDS = 5.0  # For a process to end by itself, once another has.


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set variables for the block, and undo whatever it sets: a sweep's next job would find it."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


class Workers:
    """Processes that run one job's resolved config, and so replay no sweep and no timestamp.

    Args:
        lost: What to say if one dies without a word.

    Attributes:
        connected: Set it once all have joined. A failure then reaches this process as an error
            of its next collective call.
    """

    def __init__(self, lost: LostProcess) -> None:
        self.lost, self.connected = lost, False
        self._children: list[subprocess.Popen[bytes]] = []
        self._closing = threading.Event()
        self._messages = TemporaryDirectory(prefix="ntk2st-")

    def start(self, config: Mapping[str, Any], local_rank: int) -> None:
        """Start one, which finds the others through this process's environment."""
        message = Path(self._messages.name, str(local_rank))
        variables = {"LOCAL_RANK": str(local_rank), "PYTHONPATH": os.pathsep.join(sys.path)}
        variables["PYTHONSAFEPATH"] = "1"  # It searches for modules just as this one does.
        command = [sys.executable, "-m", __name__]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | variables)
        self._children.append(child)
        threading.Thread(target=self._watch, args=(child,), daemon=True).start()
        assert child.stdin
        child.stdin.write(json.dumps({"config": config, "message": str(message)}).encode() + b"\n")
        child.stdin.flush()

    def wait(self) -> None:
        """Give them time to end by themselves."""
        self._closing.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for child in self._children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(0, deadline - time.monotonic()))

    def failure(self) -> InputError | LostProcess:
        """Why the job lost a process: in that one's words, if it left any."""
        for path in sorted(Path(self._messages.name).iterdir()):
            return InputError(f"process {path.name}: {path.read_text(encoding='utf-8')}")
        return self.lost

    def close(self) -> None:
        """End those that are left. Whatever they had to save is saved by now."""
        self._closing.set()
        for child in self._children:
            child.kill()
            child.communicate()
        self._messages.cleanup()

    def _watch(self, child: subprocess.Popen[bytes]) -> None:
        """End the job if a death leaves this process waiting, which would take half an hour."""
        if (child.wait() or not self.connected) and not self._closing.wait(_GRACE_SECONDS):
            failure = self.failure()
            note(str(failure))
            self.close()
            os._exit(getattr(failure, "status", 2))


def main() -> None:
    # A terminal sends Ctrl-C to every process, and the first will stop this one.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    job = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_follow, daemon=True).start()
    with forgiving_streams(), suppress(InterruptedRun, LostProcess):
        try:
            import_module(f"ntk2st.commands.{job['config']['command']}").main(job["config"])
        except Exception as error:
            expected = isinstance(error, InputError | OSError)
            if not (reason := str(error) if expected else lack_of_memory(error)):
                raise
            Path(job["message"]).write_text(reason, encoding="utf-8")
    os._exit(0)


def _follow() -> None:
    """Exit once the first process is gone, which closes the pipe to this one."""
    while os.read(0, 1):
        pass
    os._exit(1)


if __name__ == "__main__":
    main()
