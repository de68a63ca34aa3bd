"""The LightningModule and DataModule of a two-sample test."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.datamodule import TwoSampleData
from ntk2st.networks.scoring import is_plain
from ntk2st.seeding import Seed
from ntk2st.training import PLAIN_SGD, Batch, batch_loss, check_stable

__all__ = ["TwoSampleData", "TwoSampleModule"]


class TwoSampleModule(LightningModule):
    """Train a network towards +1 on P and −1 on Q, with the paper's squared loss.

    Args:
        network: Gives one score a row.
        optimizer: Makes the optimiser from the parameters. The theory describes plain SGD.
        seed: Fixes the network's own noise, such as dropout, step by step.
        replicate: Which independent repetition under that seed this is.
        loss: Replaces the squared loss.
        scheduler: Makes, from the optimiser, a scheduler or Lightning's dict that describes one.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer] = PLAIN_SGD,
        seed: int = 0,
        replicate: int = 0,
        loss: stats.Loss = stats.loss,
        scheduler: Callable[[torch.optim.Optimizer], Any] | None = None,
    ) -> None:
        super().__init__()
        self.loss, self.make_scheduler = loss, scheduler
        self.network, self.make_optimizer, self.seed = network, optimizer, Seed(seed, replicate)
        self._noisy = not is_plain(network)

    def forward(self, rows: Tensor) -> Tensor:
        return self.network(rows)

    def training_step(self, batch: Batch) -> Tensor:
        noise = self.seed.global_stream(
            "noise" + "+" * self.global_rank, self.global_step, self.device
        )
        with noise if self._noisy else nullcontext():
            loss = batch_loss(self.network, batch, self.loss)
        whole = loss.detach()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            whole = self.trainer.strategy.reduce(whole.clone(), reduce_op="mean")
        check_stable(whole.item(), self.global_step)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": self.make_scheduler(optimizer)}

    def on_train_epoch_end(self) -> None:
        # Lightning steps a plateau after the epoch's checkpoint, so a resumed run would miss it.
        for each in self._plateaus():
            if (self.current_epoch + 1) % each.frequency == 0:
                value = self.trainer.callback_metrics.get(each.monitor)
                if value is not None:
                    each.scheduler.step(value)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not any(each.scheduler is scheduler for each in self._plateaus()):
            super().lr_scheduler_step(scheduler, metric)

    def _plateaus(self) -> list[Any]:
        configs = self.trainer.lr_scheduler_configs
        return [each for each in configs if each.reduce_on_plateau and each.interval == "epoch"]
