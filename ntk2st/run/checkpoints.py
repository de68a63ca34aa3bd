"""Periodic checkpoints, and a clean stop on a signal."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from ntk2st.errors import InterruptedRun, check_integer
from ntk2st.result import FORMAT_VERSION, check_version
from ntk2st.run.logger import RunLogger
from ntk2st.run.signals import on_stop_signal
from ntk2st.storage import reading, replacing


def saved(folder: Path) -> list[Path]:
    """The checkpoints in a folder, oldest first."""
    return sorted(folder.glob("step-*.ckpt"))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint without running code from it."""
    with reading(path):
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        check_version("checkpoint", checkpoint["format_version"])
    return checkpoint


class Checkpoints(Checkpoint):
    """Save at the end of each epoch, at the end of training, and on SIGTERM or Ctrl-C.

    Args:
        folder: Where to save.
        logger: Flushed first, so that the metrics never lag behind a checkpoint.
        keep: How many of the newest to keep; None for all.
    """

    def __init__(self, folder: Path, logger: RunLogger, keep: int | None = 3) -> None:
        if keep is not None:
            check_integer("checkpoint.keep", keep, 1)
        self.folder, self.logger, self.keep = folder, logger, keep
        self._signal = 0
        self._handlers = ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's own handler for SIGTERM would exit with status 0.
        self._handlers.enter_context(on_stop_signal(self._note))

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._signal or trainer.is_last_batch:
            self._save(trainer)
        if self._signal:
            raise InterruptedRun(self._signal, f"at step {trainer.global_step:,}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)
        self._handlers.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._handlers.close()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["format_version"] = FORMAT_VERSION
        self.logger.flush()  # Lightning calls this hook last, so the observers have logged.

    def _note(self, number: int, frame: object) -> None:
        self._signal = number

    def _save(self, trainer: Trainer) -> None:
        path = self.folder / f"step-{trainer.global_step:09d}.ckpt"
        if path.exists():
            return
        self.folder.mkdir(exist_ok=True)
        with replacing(path) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)
        for old in saved(self.folder)[: -self.keep] if self.keep else ():
            old.unlink()
