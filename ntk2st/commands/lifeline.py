"""How the processes of a job wait for each other, and learn that one has failed.

A collective call will do for neither: it times out while one process has long work of its own, and
under NCCL it hangs when another has gone. So both go through the key-value store of the job.
"""

import json
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

import torch.distributed as distributed

from ntk2st.commands.worker import GRACE_SECONDS, Failure, Workers
from ntk2st.errors import InputError, LostProcess
from ntk2st.terminal import note

_WATCH_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 0.05
_STOPPING_SECONDS = 120.0  # To save, and draw a report.
_BROKEN = re.compile("Connection (closed|reset)|Broken pipe|remote process exited", re.IGNORECASE)


class Lifeline:
    """Watches the job from a thread, and ends this process if another's failure leaves it stuck.

    Attributes:
        store: Set it once the processes have met. Until then only ``workers`` are watched.
    """

    def __init__(self, rank: int, size: int, workers: Workers, folder: Path) -> None:
        self.rank, self.size, self.workers, self.folder = rank, size, workers, folder
        self.store: distributed.Store | None = None
        self._failure: Failure | None = None
        self._meetings, self._closed = 0, threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def meet(self) -> None:
        """Wait for all the processes, however long that takes, unless one fails."""
        assert self.store
        self._meetings += 1
        pause, everyone = 0.001, self._meetings * self.size
        arrived = self.store.add("arrived", 1)
        while arrived < everyone:
            time.sleep(pause := min(2 * pause, _MAX_PAUSE_SECONDS))
            failure, arrived = self._look(), self.store.add("arrived", 0)
            if failure and arrived < everyone:
                raise LostProcess

    def blame(self, error: BaseException) -> InputError | LostProcess | None:
        """The failure of another process that this error comes of; or else tell them of it."""
        broken = isinstance(error, RuntimeError) and _BROKEN.search(str(error))
        if broken or isinstance(error, LostProcess | distributed.DistNetworkError):
            if not self._look():
                self.workers.wait()  # One that has just failed may yet say why.
            failure = self._look() or Failure("lost")
            self._tell(failure)
            return failure.error(self.folder)
        self._tell(Failure.of(error, self.rank))
        return None

    def close(self) -> None:
        """Leave the process group. The first process goes last, as it may hold the store."""
        if distributed.is_initialized():
            distributed.destroy_process_group()
        self._closed.set()
        self._watcher.join()
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        with suppress(distributed.DistError):
            left = self.store.add("left", 1) if self.store else self.size
            while self.store and not self.rank and left < self.size:
                if time.monotonic() > deadline or self.workers.failure():
                    break
                time.sleep(_MAX_PAUSE_SECONDS)
                left = self.store.add("left", 0)
        self.store = None

    def _tell(self, failure: Failure) -> None:
        if self.store:
            with suppress(distributed.DistError):  # The first to fail is the cause.
                self.store.compare_set("failure", "", json.dumps(failure))

    def _look(self) -> Failure | None:
        if not self._failure:
            dead = self.workers.failure()
            try:
                if self.store and self.store.check(["failure"]):
                    dead = Failure(*json.loads(self.store.get("failure")))
            except distributed.DistError:
                dead = dead or Failure("lost")
            self._failure = dead
        return self._failure

    def _watch(self) -> None:
        while not (failure := self._look()):
            if self._closed.wait(_WATCH_SECONDS):
                return
        self._tell(failure)
        if self._closed.wait(_STOPPING_SECONDS if failure.kind == "stop" else GRACE_SECONDS):
            return
        error = failure.error(self.folder)
        if not self.rank:
            note(str(error))
        if distributed.is_initialized():  # This may hang too, behind the call that is stuck.
            leaving = threading.Thread(target=distributed.destroy_process_group, daemon=True)
            leaving.start()
            leaving.join(1)
        self.workers.close()
        os._exit(getattr(error, "status", 2))
