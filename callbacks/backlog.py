"""Rows of metrics that wait to be measured together, and shared out between processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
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
    """Keeps a copy of the network's weights at each step, and measures a burst at a time.

    Processes take turns to keep a step, so each does its share of the measuring, and a step's
    values do not depend on how many there are. On a small network bursts also spare the cache,
    from which training, scoring and the kernel would evict each other at every step. The live
    weights are never written to. Every process must make the same calls.

    Args:
        trainer: Whose loggers get the rows.
        parameters: All that the measurements depend on. If empty, the first process measures
            without delay.
    """

    def __init__(self, trainer: Trainer, parameters: Sequence[Tensor]) -> None:
        size = sum(parameter.numel() for parameter in parameters)
        self.sharers = trainer.world_size if size else 1
        self.capacity = self.sharers * min(_MAX_STEPS, max(1, _MAX_WEIGHTS // size)) if size else 1
        self.trainer, self.parameters = trainer, parameters if self.capacity > 1 else []
        self.entries: list[_Entry] = []
        self._latest: tuple[int, dict[str, float]] = (-1, {})

    def add(self, row: dict[str, float], later: Sequence[Measure]) -> None:
        """Log ``row`` for the current step, with what ``later`` finds for the current weights."""
        if len(self.entries) % self.sharers != self.trainer.global_rank:
            later = ()
        weights = [parameter.detach().clone() for parameter in self.parameters if later]
        self.entries.append(_Entry(self.trainer.global_step, row, later, weights))
        if len(self.entries) >= self.capacity:
            self.flush()

    def flush(self) -> None:
        """Measure and log everything that waits."""
        entries, self.entries = self.entries, []
        self._measure(entries)
        shares: list[Any] = [[entry.row for entry in entries]] * self.sharers
        if entries and self.sharers > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        if self.trainer.is_global_zero:
            for index, entry in enumerate(entries):
                row = entry.row | shares[index % self.sharers][index]
                self._latest = entry.step, self.row_of(entry.step) | row
                for logger in self.trainer.loggers:
                    logger.log_metrics(row, step=entry.step)

    def row_of(self, step: int) -> dict[str, float]:
        """On the first process, all that was logged for a step, if it is the latest."""
        return self._latest[1] if self._latest[0] == step else {}

    def _measure(self, entries: list[_Entry]) -> None:
        live = [parameter.data for parameter in self.parameters]
        try:
            for measure in dict.fromkeys(each for entry in entries for each in entry.later):
                for entry in entries:
                    if measure in entry.later:
                        self._point_at(entry.weights)
                        entry.row |= measure()
        finally:
            self._point_at(live)

    def _point_at(self, weights: list[Tensor]) -> None:
        for parameter, value in zip(self.parameters, weights, strict=True):
            parameter.data = value
