"""When to measure, and how measurements reach the loggers."""

from abc import ABC, abstractmethod
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from ntk2st.errors import check_integer


class Observer(Callback, ABC):
    """A callback that measures the model before training and after optimiser steps.

    The values of all the trainer's observers go to its loggers as one row, from the first
    process, at ``trainer.global_step``. That is several times cheaper than ``self.log``, which
    would also round them to float32 and file the state after the first update under step 0.

    Args:
        every_n_steps: How often to measure. The first and the last step always are.
    """

    def __init__(self, every_n_steps: int = 1) -> None:
        check_integer("every_n_steps", every_n_steps, 1)
        self.every_n_steps = every_n_steps
        self.measured_step = -1

    def prepare(self, trainer: Trainer, module: LightningModule) -> None:
        """Get ready, on every process, once the model is on its device."""

    @abstractmethod
    def measure(self, trainer: Trainer, module: LightningModule) -> dict[str, float]:
        """The values to log for the model as it is now."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        observers = self._led(trainer)
        for observer in observers:
            observer.prepare(trainer, pl_module)
            # A resumed run has logged the step that it starts from.
            observer.measured_step = trainer.global_step or -1
        log_row(observers, trainer, pl_module)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        last = trainer.global_step == trainer.max_steps or (
            trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        )
        step = trainer.global_step
        due = [each for each in self._led(trainer) if last or step % each.every_n_steps == 0]
        log_row(due, trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        log_row(self._led(trainer), trainer, pl_module)  # After an early stop.

    def _led(self, trainer: Trainer) -> list["Observer"]:
        """All the trainer's observers if this is the last of them, and otherwise none."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        observers = [callback for callback in callbacks if isinstance(callback, Observer)]
        return observers if observers[-1] is self else []


def log_row(observers: list[Observer], trainer: Trainer, module: LightningModule) -> None:
    """Log one row from those of the observers that have not yet measured this step."""
    step, row = trainer.global_step, dict[str, float]()
    for observer in observers:
        if observer.measured_step != step and trainer.is_global_zero:
            observer.measured_step = step
            row |= observer.measure(trainer, module)
    if row:
        for logger in trainer.loggers:
            logger.log_metrics(row, step=step)
