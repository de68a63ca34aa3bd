"""A learning-rate schedule, as a single run and a study both follow it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ntk2st.errors import check_choice

# What torch's schedulers call the length of training.
_LENGTHS = ("T_max", "total_steps", "total_iters")


@dataclass(frozen=True)
class Schedule:
    """A scheduler, and when to step it.

    Attributes:
        make: Makes it from an optimiser. A length that is given as None becomes the run's.
        interval: Step it after each ``"epoch"`` or each ``"step"``.
        monitor: The logged value that it is stepped with, if it is ``ReduceLROnPlateau``.
    """

    make: partial[LRScheduler]
    interval: str = "epoch"
    monitor: str | None = None

    def __post_init__(self) -> None:
        check_choice("scheduler.interval", self.interval, ("epoch", "step"))

    def scheduler(self, optimizer: Optimizer, steps: int, per_epoch: int) -> LRScheduler:
        """That of a run of so many ``steps``."""
        length = max(1, math.ceil(steps / self._period(per_epoch)))
        given: dict[str, Any] = self.make.keywords
        return self.make(
            optimizer, **{key: length for key in _LENGTHS if given.get(key, 0) is None}
        )

    def follower(self, optimizer: Optimizer, steps: int, per_epoch: int) -> Callable[[int], None]:
        """For a plain loop to call after each update, with the number that it has made."""
        scheduler, period = self.scheduler(optimizer, steps, per_epoch), self._period(per_epoch)
        return lambda done: None if done % period else scheduler.step()

    def _period(self, per_epoch: int) -> int:
        return per_epoch if self.interval == "epoch" else 1
