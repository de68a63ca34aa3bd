"""A further process of a job on this machine. The first process starts it, and speaks for it."""

import json
import os
import signal
import threading
import time
from contextlib import suppress
from importlib import import_module

from ntk2st.errors import InputError, InterruptedRun, LostProcess

JOB_VARIABLE = "NTK2ST_JOB"


def main() -> None:
    job = json.loads(os.environ[JOB_VARIABLE])
    threading.Thread(target=_follow, args=(job["parent"],), daemon=True).start()
    # A terminal sends Ctrl-C to every process, and the first will stop this one.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    with suppress(InputError, InterruptedRun, LostProcess, OSError):
        import_module(f"ntk2st.run.{job['config']['command']}").main(job["config"])
    # Any other status would have Lightning kill the first process before it has reported.
    os._exit(0)


def _follow(parent: int) -> None:
    """Exit once the first process is gone; waiting to connect to it would take half an hour."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    main()
