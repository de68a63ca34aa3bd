"""The LightningModule and DataModule of a two-sample test."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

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
        self._losses: list[Tensor] = []  # Of the batches since the last update.
        # A number for all the processes to see, such as a signal's, and the largest that they have.
        self._flag = self._any_flag = 0

    def forward(self, rows: Tensor) -> Tensor:
        return self.network(rows)

    def training_step(self, batch: Batch) -> Tensor:
        noise = self.seed.global_stream(
            "noise" + "+" * self.global_rank + "-" * len(self._losses),
            self.global_step,
            self.device,
        )
        with noise if self._noisy else nullcontext():
            loss = batch_loss(self.network, batch, self.loss)
        self._losses.append(loss.detach())
        return loss

    def on_train_start(self) -> None:
        self._losses = []
        # DDP would broadcast the buffers at each step, even if no layer can have changed them.
        fixed = set() if self._noisy else set(self.network.modules())
        changing = any(each.training and each._buffers for each in set(self.modules()) - fixed)
        if isinstance(self.trainer.model, DistributedDataParallel) and not changing:
            self.trainer.model.broadcast_buffers = False

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Stop on divergence, for one read by the host and one collective call, flag included."""
        losses, self._losses = self._losses or [torch.zeros((), device=self.device)], []
        loss = losses[0] if len(losses) == 1 else torch.stack(losses).mean()
        if (size := self.trainer.world_size) == 1:
            check_stable(loss.item(), self.global_step)
            return
        shared = torch.zeros(1 + size, dtype=torch.float32, device=loss.device)
        shared[0] = loss / size
        shared[1 + self.global_rank].fill_(self._flag)
        torch.distributed.all_reduce(shared)
        whole, *flags = shared.tolist()
        self._any_flag = int(max(flags))
        check_stable(whole, self.global_step)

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
