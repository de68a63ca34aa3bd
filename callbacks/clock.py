"""Training time."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import nn
from torch.optim import Optimizer

from ntk2st.callbacks.observer import Observer


class Clock(Observer):
    """Log ``step``, the updates made, and ``time``, the sum of their learning rates."""

    def __init__(self, every_n_steps: int = 1) -> None:
        super().__init__(every_n_steps)
        # The time at the last change of rate, so that a constant rate adds up without rounding.
        self.since = {"step": 0, "time": 0.0, "rate": 0.0}

    def prepare(self, trainer: Trainer, network: nn.Module) -> None:
        self.trainer = trainer

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        rate, step = float(optimizer.param_groups[0]["lr"]), trainer.global_step
        if rate != self.since["rate"]:
            self.since = {"step": step, "time": self._time(step), "rate": rate}

    def measure(self) -> dict[str, float]:
        step = self.trainer.global_step
        return {"step": step, "time": self._time(step)}

    def _time(self, step: int) -> float:
        return self.since["time"] + self.since["rate"] * (step - self.since["step"])

    def state_dict(self) -> dict[str, Any]:
        return dict(self.since)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.since = dict(state_dict)
