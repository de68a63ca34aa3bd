"""A further process of a job on this machine. The first process starts it, and speaks for it."""

import json
import os
import signal
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from ntk2st.errors import InputError, InterruptedRun, LostProcess, lack_of_memory
from ntk2st.terminal import forgiving_streams, note

JOB_VARIABLE = "NTK2ST_JOB"


def main() -> None:
    job = json.loads(os.environ[JOB_VARIABLE])
    threading.Thread(target=_follow, args=(job["lifeline"],), daemon=True).start()
    # A terminal sends Ctrl-C to every process, and the first will stop this one.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    with forgiving_streams(), suppress(InputError, InterruptedRun, LostProcess, OSError):
        try:
            import_module(f"ntk2st.commands.{job['config']['command']}").main(job["config"])
        except (MemoryError, RuntimeError) as error:
            if not (shortage := lack_of_memory(error)):
                raise
            note(shortage)
    # Any other status would have Lightning kill the first process before it has reported.
    os._exit(0)


def _follow(lifeline: str) -> None:
    """Exit once the first process is gone; waiting to connect to it would take half an hour.

    It holds a lock on ``lifeline``, which the system frees when it dies. Its process number would
    not do: on Windows, a launcher stands between the two.
    """
    with suppress(OSError), FileLock(lifeline).acquire(poll_interval=0.2):
        Path(lifeline).unlink()
    os._exit(1)


if __name__ == "__main__":
    main()
