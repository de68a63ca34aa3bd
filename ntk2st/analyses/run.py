"""What an analysis is given."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

from torch import nn

from ntk2st.data.samples import Samples
from ntk2st.networks.scoring import as_input
from ntk2st.protocol import Protocol
from ntk2st.result import TwoSampleResult
from ntk2st.seeding import Seed
from ntk2st.training import Batches, fit


@dataclass(frozen=True)
class Run:
    """A finished training run, on the CPU. An analysis must leave all of it as it is.

    Attributes:
        protocol: How it was made.
        seed: Its random streams.
        train: The rows that it trained on.
        test: The rows that it tested.
        population: Further rows that stand for p and q, if the source has any.
        trained: The network after the last step.
        steps: The updates that it made.
        result: Its verdict.
    """

    protocol: Protocol
    seed: Seed
    train: Samples
    test: Samples
    population: Samples | None
    trained: nn.Module
    steps: int
    result: TwoSampleResult

    def initial(self, **changes: object) -> nn.Module:
        """A new float64 copy of the network before training, or of one with other settings."""
        return self.protocol.network(self.train, self.seed, **changes).double()

    def final(self) -> nn.Module:
        """A new float64 copy of the network after training."""
        return deepcopy(self.trained).double()

    def replay(self, network: nn.Module, steps: int) -> Iterator[int]:
        """Train ``network`` as the run did, yielding 0 and then the step after each update."""
        train = self.train.with_rows(as_input(network, self.train.rows))
        batches = Batches(train, self.protocol.batch_size, self.seed)
        yield 0
        yield from fit(network, self.protocol.optimizer(network.parameters()), batches, steps)
