"""What an analysis is given."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import nn

from ntk2st import stats
from ntk2st.data.samples import Samples
from ntk2st.errors import InputError, check_between
from ntk2st.networks.scoring import as_input, score
from ntk2st.protocol import Protocol
from ntk2st.result import TwoSampleResult
from ntk2st.seeding import Seed
from ntk2st.theory.modes import Forecast
from ntk2st.training import Batch, Batches, fit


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
        metrics: Its rows of ``metrics.csv``.
        forecast: Gives what the initial kernel predicts, working it out once.
        clipped: Whether its gradients were clipped, which the plain loop cannot repeat.
    """

    protocol: Protocol
    seed: Seed
    train: Samples
    test: Samples
    population: Samples | None
    trained: nn.Module
    steps: int
    result: TwoSampleResult
    metrics: pd.DataFrame
    forecast: Callable[[], Forecast]
    clipped: bool = False

    @property
    def held_out(self) -> Samples:
        """All the rows that training never saw."""
        return self.test.joined(self.population)

    def target_norm(self) -> float | None:
        """F = ‖f*‖, if the source knows its densities."""
        if not hasattr(self.protocol.source, "target"):
            return None
        rows = self.held_out
        return float(rows.measure @ self.protocol.source.target(rows.rows).square()) ** 0.5

    def threshold(self, epsilon: float | None) -> float:
        """``epsilon``, or else the value of the statistic at which this run's test rejects."""
        if epsilon is None:
            epsilon = float(np.quantile(self.result.null_distribution, 1 - self.result.alpha))
            if epsilon <= 0:
                raise InputError("the test's threshold is not positive, so epsilon has to be set")
        check_between("epsilon", epsilon, 0)
        return epsilon

    def starts_at_zero(self) -> bool:
        """Whether the initial output is zero, as every result of the theory needs."""
        return bool(score(self.initial(), self.train.head(64).rows).abs().max() < 1e-6)

    def follows_theory(self) -> bool:
        """Whether the run is plain SGD on the squared loss from a zero output."""
        descends = self.protocol.is_plain_sgd and self.protocol.loss is stats.loss
        return descends and not self.clipped and self.starts_at_zero()

    def train_on(
        self, network: nn.Module, batches: Callable[[int], Batch], steps: int
    ) -> Iterator[int]:
        """Train ``network`` with the run's loss and optimiser, yielding 0 and then each step."""
        if self.clipped:
            raise InputError("a run with gradient clipping cannot be repeated")
        yield 0
        optimizer = self.protocol.optimizer(network.parameters())
        yield from fit(network, optimizer, batches, steps, self.protocol.loss)

    def initial(self, **changes: object) -> nn.Module:
        """A new float64 copy of the network before training, or of one with other settings."""
        return self.protocol.network(self.train, self.seed, **changes).double()

    def final(self) -> nn.Module:
        """A new float64 copy of the network after training."""
        return deepcopy(self.trained).double()

    def replay(self, network: nn.Module, steps: int) -> Iterator[int]:
        """Train ``network`` as the run did, yielding 0 and then the step after each update."""
        train = self.train.with_rows(as_input(network, self.train.rows))
        return self.train_on(network, Batches(train, self.protocol.batch_size, self.seed), steps)
