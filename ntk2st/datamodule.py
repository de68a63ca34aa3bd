"""The LightningDataModule of a two-sample test."""

from collections.abc import Callable, Iterator

from pytorch_lightning import LightningDataModule

from ntk2st.data.samples import Source
from ntk2st.data.streamed import Streamed
from ntk2st.networks.scoring import as_input
from ntk2st.seeding import Seed
from ntk2st.training import Batch, Batches, BatchSize, batch_rows


class TwoSampleData(LightningDataModule):
    """Draw the samples of one test, and serve the training rows in shuffled batches.

    Args:
        source: The problem, such as `ntk2st.data.Mixture`.
        batch_size: Rows in a batch, over all processes together; None for full batches.
            ``"auto"`` is 50, or more for very unequal samples. A step takes the rows of
            ``trainer.accumulate_grad_batches`` batches, and is that of one batch of them all.
        seed: Fixes the rows and their order.
        replicate: Which independent repetition under that seed to draw.

    Attributes:
        train: The rows to train on.
        test: The rows held out for the permutation test.
        population: Further rows that stand for p and q, or None. Of a source that streams, each
            of the three is a fixed subset, and its ``stream`` has all the rows.
    """

    def __init__(
        self, source: Source, batch_size: BatchSize = "auto", seed: int = 0, replicate: int = 0
    ) -> None:
        super().__init__()
        self.seed = Seed(seed, replicate)
        if isinstance(source, Streamed):
            self.train, self.test, self.population = source.subsets(self.seed)
        else:
            self.train, self.test = source.draw(self.seed)
            self.population = source.population(self.seed)
        self.batch_size = batch_rows(batch_size, self.train)

    def train_dataloader(self) -> "_Epoch":
        if self.trainer is None:
            return _Epoch(Batches(self.train, self.batch_size, self.seed), lambda: 0)
        trainer = self.trainer
        train = self.train.with_rows(as_input(trainer.lightning_module, self.train.rows))
        batches = Batches(train, self.batch_size * trainer.accumulate_grad_batches, self.seed)
        shards = trainer.world_size * trainer.accumulate_grad_batches
        own = range(trainer.global_rank, shards, trainer.world_size)
        return _Epoch(batches, lambda: trainer.global_step, own, shards)

    def transfer_batch_to_device(self, batch: Batch, *_: object, **__: object) -> Batch:
        return batch  # `Batches` gives them on the device.


class _Epoch:
    """The batches from the trainer's step to the end of its epoch, so that resuming is exact.

    Each step's rows are divided into ``shards``: one for each process and accumulated batch.
    """

    def __init__(
        self, batches: Batches, step: Callable[[], int], own: range = range(1), shards: int = 1
    ) -> None:
        self.batches, self.step, self.own, self.shards = batches, step, own, shards

    def __len__(self) -> int:
        return self.batches.per_epoch * len(self.own)

    def __iter__(self) -> Iterator[Batch]:
        start, length = self.step(), self.batches.per_epoch
        steps = range(start, start + length - start % length)
        yield from self.batches.shards(steps, self.own, self.shards)
