"""Which rows each step sees."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ntk2st.data.samples import Samples
from ntk2st.errors import check_integer
from ntk2st.seeding import Seed


class Batch(NamedTuple):
    """Some training rows with their ±1 targets and their weights in the loss."""

    rows: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def of(cls, samples: Samples) -> "Batch":
        """All the rows of both samples."""
        rows = samples.rows
        return cls(rows, samples.labels.to(rows), samples.balance.to(rows))

    def shard(self, rank: int, processes: int) -> "Batch":
        """One process's rows, weighted so that the mean of all the losses is the whole batch's."""
        if processes == 1:
            return self
        if rank >= len(self.rows):  # With no row of its own it still has to take the step.
            return Batch(self.rows[:1], self.targets[:1], 0 * self.weights[:1])
        rows, targets, weights = (part[rank::processes] for part in self)
        return Batch(rows, targets, weights * (processes * len(rows) / len(self.rows)))


BatchSize = int | Literal["auto"] | None


def batch_rows(batch_size: BatchSize, samples: Samples) -> int:
    """The rows in a full batch: as asked, all of them for None, and for ``"auto"`` the paper's 50.

    A row of a much smaller sample has a large weight in the loss, and would throw a batch of 50
    off course. So ``"auto"`` grows until that row is no more than a tenth of a batch's weight.
    """
    if batch_size == "auto":
        batch_size = max(50, math.ceil(5 * len(samples) / min(samples.n_x, samples.n_y)))
    elif batch_size is not None:
        check_integer("batch_size", batch_size, 1)
    return min(batch_size or len(samples), len(samples))


class Batches:
    """Shuffled epochs, addressed by step.

    A batch depends on the seed and the step alone, so a resumed run, or one on several
    processes, sees what an unbroken single process does.

    Args:
        samples: The training rows, on the device and in the dtype to train in.
        batch_size: Rows in a batch, the last of an epoch excepted; see `batch_rows`.
        seed: Fixes the order.
    """

    def __init__(self, samples: Samples, batch_size: BatchSize, seed: Seed) -> None:
        rows = samples.rows
        self.whole = Batch.of(samples)
        self.size, self.seed = batch_rows(batch_size, samples), seed
        self.per_epoch = math.ceil(len(rows) / self.size)
        self._epoch, self._shuffled = -1, self.whole

    def __call__(self, step: int) -> Batch:
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            order = epoch_order(len(self.whole.rows), epoch, self.seed).to(self.whole.rows.device)
            self._epoch, self._shuffled = epoch, Batch(*(part[order] for part in self.whole))
        start = position * self.size
        return Batch(*(part[start : start + self.size] for part in self._shuffled))


def epoch_order(n: int, epoch: int, seed: Seed) -> Tensor:
    """The order in which an epoch visits the training rows."""
    return torch.from_numpy(seed.generator("batches", epoch).permutation(n))
