"""When to measure, and how measurements reach the loggers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from ntk2st.callbacks.backlog import Backlog
from ntk2st.errors import DivergenceError, check_integer
from ntk2st.module import TwoSampleModule
from ntk2st.networks.scoring import is_plain


class Observer(Callback, ABC):
    """A callback that measures the model before training and after optimiser steps.

    The values of all the trainer's observers go to its loggers as one row, from the first
    process, at ``trainer.global_step``. That is several times cheaper than ``self.log``, which
    would also round them to float32 and file the state after the first update under step 0.

    Args:
        every_n_steps: How often to measure. The first and the last step always are.

    Attributes:
        reads_only_weights: Set it if `measure` depends on nothing that changes but the network's
            weights. It may then be called some steps late, with that step's weights in place.
    """

    reads_only_weights: ClassVar[bool] = False

    def __init__(self, every_n_steps: int = 1) -> None:
        check_integer("every_n_steps", every_n_steps, 1)
        self.every_n_steps = every_n_steps
        self._measured_step = -1
        # The trainer's last observer acts for all of them.
        self._led: list[Observer] = []
        self._backlog: Backlog | None = None

    def prepare(self, trainer: Trainer, network: nn.Module) -> None:
        """Get ready, once the network, which gives one score a row, is on its device."""

    @abstractmethod
    def measure(self) -> dict[str, float]:
        """The values to log for the network as it is now."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        observers = observers_of(trainer)
        self._led = observers if observers[-1] is self else []
        self._is_first, network = trainer.is_global_zero, _scoring_part(pl_module)
        self._backlog = Backlog(trainer, list(network.parameters()) if is_plain(network) else [])
        for observer in self._led:
            if trainer.is_global_zero or (
                observer.reads_only_weights and self._backlog.sharers > 1
            ):
                observer.prepare(trainer, network)
            # A resumed run has logged the step that it starts from.
            observer._measured_step = trainer.global_step or -1
        self._log(self._led, trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not self._led:
            return
        step, epoch_ends = trainer.global_step, trainer.is_last_batch
        last = step == trainer.max_steps or (
            epoch_ends and trainer.current_epoch + 1 == trainer.max_epochs
        )
        self._log([each for each in self._led if last or step % each.every_n_steps == 0], step)
        if epoch_ends:
            self.flush()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(self._led, trainer.global_step)  # After an early stop.
        self.flush()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:  # With no step to make, Lightning skips the training hooks.
            if self._backlog is None:
                self.on_train_start(trainer, pl_module)
            self.flush()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # Processes can share the work only if all of them have come here.
        if trainer.world_size == 1 or isinstance(exception, DivergenceError):
            self.flush()

    def on_save_checkpoint(self, *_: Any, **__: Any) -> None:
        self.flush()

    def flush(self) -> None:
        """Log the rows that still wait to be measured."""
        if self._backlog:
            self._backlog.flush()

    def _log(self, due: list["Observer"], step: int) -> None:
        due = [observer for observer in due if observer._measured_step != step]
        row: dict[str, float] = {}
        for observer in due:
            observer._measured_step = step
            if not observer.reads_only_weights and self._is_first:
                row |= observer.measure()
        if due and self._backlog:
            self._backlog.add(row, [each.measure for each in due if each.reads_only_weights])


def observers_of(trainer: Trainer) -> list[Observer]:
    """The trainer's observers, in order."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [callback for callback in callbacks if isinstance(callback, Observer)]


def _scoring_part(module: LightningModule) -> nn.Module:
    """The bare network if the module's forward is no more than that, as it has faster paths."""
    if isinstance(module, TwoSampleModule) and type(module).forward is TwoSampleModule.forward:
        return module.network
    return module
