"""When to measure, and how measurements reach the loggers."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, ClassVar

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from ntk2st.callbacks.backlog import Backlog
from ntk2st.callbacks.monitors import Monitor, monitors_of
from ntk2st.errors import DivergenceError, InputError, check_integer
from ntk2st.module import TwoSampleModule
from ntk2st.networks.scoring import is_plain


class Observer(Callback, ABC):
    """A callback that measures the model before training and after optimiser steps.

    The values of all the trainer's observers go to its loggers as one row, from the first
    process, at ``trainer.global_step``. That is several times cheaper than ``self.log``, which
    would also round them to float32 and file the state after the first update under step 0.
    They also go to ``trainer.callback_metrics``, on every process, after each epoch and whenever
    a callback or a scheduler monitors one. That one is then measured, due or not.

    Args:
        every_n_steps: How often to measure. The first and the last step always are.

    Attributes:
        reads_only_weights: Set it if `measure` depends on nothing that changes but the network's
            weights. It may then be called some steps late, with that step's weights in place.
        test_keys: The keys that it computes from the test rows; ``*`` stands for any text.
            Stopping or scheduling by one would void the p-value, and is refused.
        safe_keys: Those that it does not. If it has ``test_keys``, an unlisted key counts as one.
    """

    reads_only_weights: ClassVar[bool] = False
    test_keys: Sequence[str] = ()
    safe_keys: Sequence[str] = ()

    def __init__(self, every_n_steps: int = 1) -> None:
        check_integer("every_n_steps", every_n_steps, 1)
        self.every_n_steps = every_n_steps
        self._measured_step = -1
        self._seen: set[str] = set()
        # The trainer's last observer acts for all of them.
        self._led: list[Observer] = []
        self._backlog: Backlog | None = None
        self._sources: dict[Monitor, list[Observer]] = {}
        self._published: dict[str, Tensor] = {}
        self._withheld: set[str] = set()

    def prepare(self, trainer: Trainer, network: nn.Module) -> None:
        """Get ready, once the network, which gives one score a row, is on its device."""

    @abstractmethod
    def measure(self) -> dict[str, float]:
        """The values to log for the network as it is now."""

    def logs(self, key: str) -> bool:
        """Whether it lists this key, or has logged it."""
        return key in self._seen or _matches(key, [*self.safe_keys, *self.test_keys])

    def peeks(self, key: str) -> bool:
        """Whether it logs this key, and may have read the test rows for it."""
        unlisted = bool(self.test_keys) and not _matches(key, self.safe_keys)
        return self.logs(key) and (unlisted or _matches(key, self.test_keys))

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
            observer._seen = set()
            # A resumed run has logged the step that it starts from.
            observer._measured_step = trainer.global_step or -1
        self._log(self._led, trainer.global_step)
        if self._led:
            self._find_sources(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not self._led:
            return
        step, epoch_ends = trainer.global_step, trainer.is_last_batch
        last = step == trainer.max_steps or (
            epoch_ends and trainer.current_epoch + 1 == trainer.max_epochs
        )
        due = [each for each in self._led if last or step % each.every_n_steps == 0]
        reading = [m for m in self._sources if epoch_ends or (m.period and step % m.period == 0)]
        if reading or epoch_ends:
            self._publish(trainer, reading, due)
        else:
            self._log(due, step)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._sources:  # An epoch may end before its last batch.
            self._publish(trainer, self._sources)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._led:
            self._publish(trainer, (), self._led)  # After an early stop, some are not measured.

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

    def on_save_checkpoint(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.should_stop and trainer.training:  # The last step has every value.
            self._log(self._led, trainer.global_step)
        self.flush()

    def flush(self) -> None:
        """Log the rows that still wait to be measured."""
        if self._backlog:
            self._backlog.flush()

    def _find_sources(self, trainer: Trainer) -> None:
        """Learn which observers each monitor reads, and refuse one that would void the p-value."""
        monitors, led = monitors_of(trainer), self._led
        if monitors:
            self.flush()  # The first process has then measured step 0, unless the run resumes.
            for each in led if trainer.global_step and trainer.is_global_zero else ():
                each._measure()
            seen = trainer.strategy.broadcast([each._seen for each in led])
            for each, keys in zip(led, seen, strict=True):
                each._seen = keys
        self._sources, self._withheld = {}, set()
        for monitor in monitors:
            sources = [each for each in led if each.logs(monitor.key)]
            if monitor.steers and any(each.peeks(monitor.key) for each in sources):
                if monitor.strict:
                    raise InputError(monitor.peeking)
                warnings.warn(monitor.peeking, stacklevel=2)
            elif sources:  # A row is placed by its time.
                self._sources[monitor] = sources + [each for each in led if each.logs("time")]
                continue
            self._withheld |= {monitor.key} if monitor.steers else set()

    def _publish(
        self, trainer: Trainer, reading: Iterable[Monitor], due: Sequence["Observer"] = ()
    ) -> None:
        """Measure what is due or about to be read, and show every process this step's values."""
        assert self._backlog
        due = [*due, *(each for monitor in reading for each in self._sources[monitor])]
        self._log([each for each in self._led if each in due], trainer.global_step)
        self.flush()
        row = trainer.strategy.broadcast(self._backlog.row_of(trainer.global_step))
        shown = trainer.callback_metrics
        for key in self._published.keys() & shown.keys():
            if shown[key] is self._published[key]:
                del shown[key]
        # What the module logs under the same name is left as it is.
        self._published = {
            key: torch.as_tensor(value, dtype=torch.float64, device="cpu")
            for key, value in row.items()
            if key not in shown and key not in self._withheld and isinstance(value, Real | Tensor)
        }
        shown.update(self._published)

    def _measure(self) -> dict[str, float]:
        values = self.measure()
        self._seen.update(values)
        return values

    def _log(self, due: list["Observer"], step: int) -> None:
        due = [observer for observer in due if observer._measured_step != step]
        row: dict[str, float] = {}
        for observer in due:
            observer._measured_step = step
            if not observer.reads_only_weights and self._is_first:
                row |= observer._measure()
        if due and self._backlog:
            self._backlog.add(row, [each._measure for each in due if each.reads_only_weights])


def observers_of(trainer: Trainer) -> list[Observer]:
    """The trainer's observers, in order."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [callback for callback in callbacks if isinstance(callback, Observer)]


def _matches(key: str, patterns: Iterable[str]) -> bool:
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in patterns)


def _scoring_part(module: LightningModule) -> nn.Module:
    """The bare network if the module's forward is no more than that, as it has faster paths."""
    if isinstance(module, TwoSampleModule) and type(module).forward is TwoSampleModule.forward:
        return module.network
    return module
