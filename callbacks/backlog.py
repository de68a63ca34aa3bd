"""Rows of metrics that wait to be measured together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytorch_lightning import Trainer
from torch import Tensor

Measure = Callable[[], dict[str, float]]

_MAX_STEPS = 48
_MAX_WEIGHTS = 1 << 18


@dataclass
class _Entry:
    step: int
    row: dict[str, float]
    later: Sequence[Measure]
    weights: list[Tensor]


class Backlog:
    """Keeps a copy of a small network's weights at each step, and measures a burst at a time.

    On a small network, training, scoring and the kernel each evict the others' code and data from
    the processor's cache. Doing one of them for many steps in a row nearly halves their cost.
    The values are the same, and the live weights are never written to.

    Args:
        trainer: Whose loggers get the rows.
        parameters: All that the measurements depend on; empty to measure without delay.
    """

    def __init__(self, trainer: Trainer, parameters: Sequence[Tensor]) -> None:
        size = sum(parameter.numel() for parameter in parameters)
        self.capacity = min(_MAX_STEPS, max(1, _MAX_WEIGHTS // size)) if size else 1
        self.trainer, self.parameters = trainer, parameters if self.capacity > 1 else []
        self.entries: list[_Entry] = []

    def add(self, row: dict[str, float], later: Sequence[Measure]) -> None:
        """Log ``row`` for the current step, with what ``later`` finds for the current weights."""
        weights = [parameter.detach().clone() for parameter in self.parameters]
        self.entries.append(_Entry(self.trainer.global_step, row, later, weights))
        if len(self.entries) >= self.capacity:
            self.flush()

    def flush(self) -> None:
        """Measure and log everything that waits."""
        entries, self.entries = self.entries, []
        live = [parameter.data for parameter in self.parameters]
        try:
            for measure in dict.fromkeys(each for entry in entries for each in entry.later):
                for entry in entries:
                    if measure in entry.later:
                        self._point_at(entry.weights)
                        entry.row |= measure()
        finally:
            self._point_at(live)
        for entry in entries:
            for logger in self.trainer.loggers:
                logger.log_metrics(entry.row, step=entry.step)

    def _point_at(self, weights: list[Tensor]) -> None:
        for parameter, value in zip(self.parameters, weights, strict=True):
            parameter.data = value
