"""The LightningDataModule of a two-sample test."""

from collections.abc import Callable, Iterator

from pytorch_lightning import LightningDataModule

from ntk2st.data.samples import Source
from ntk2st.networks.scoring import as_input
from ntk2st.seeding import Seed
from ntk2st.training import Batch, Batches, BatchSize, batch_rows


class TwoSampleData(LightningDataModule):
    """Draw the samples of one test, and serve the training rows in shuffled batches.

    Args:
        source: The problem, such as `ntk2st.data.Mixture`.
        batch_size: Rows in a batch, over all processes together; None for full batches.
            ``"auto"`` is 50, or more for very unequal samples.
        seed: Fixes the rows and their order.
        replicate: Which independent repetition under that seed to draw.

    Attributes:
        train: The rows to train on.
        test: The rows held out for the permutation test.
        population: Further rows that stand for p and q, or None.
    """

    def __init__(
        self, source: Source, batch_size: BatchSize = "auto", seed: int = 0, replicate: int = 0
    ) -> None:
        super().__init__()
        self.seed = Seed(seed, replicate)
        self.train, self.test = source.draw(self.seed)
        self.batch_size = batch_rows(batch_size, self.train)
        self.population = source.population(self.seed)

    def train_dataloader(self) -> "_Epoch":
        if self.trainer is None:
            return _Epoch(Batches(self.train, self.batch_size, self.seed), lambda: 0)
        trainer = self.trainer
        train = self.train.with_rows(as_input(trainer.lightning_module, self.train.rows))
        batches = Batches(train, self.batch_size, self.seed)
        return _Epoch(batches, lambda: trainer.global_step, trainer.global_rank, trainer.world_size)

    def transfer_batch_to_device(self, batch: Batch, *_: object, **__: object) -> Batch:
        return batch  # The whole sample was moved once, by `train_dataloader`.


class _Epoch:
    """The batches from the trainer's step to the end of its epoch, so that resuming is exact."""

    def __init__(
        self, batches: Batches, step: Callable[[], int], rank: int = 0, processes: int = 1
    ) -> None:
        self.batches, self.step, self.rank, self.processes = batches, step, rank, processes

    def __len__(self) -> int:
        return self.batches.per_epoch

    def __iter__(self) -> Iterator[Batch]:
        start = self.step()
        for step in range(start, start + len(self) - start % len(self)):
            yield self.batches(step).shard(self.rank, self.processes)
