"""Everything that defines a test, short of its seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import nn

from ntk2st import stats
from ntk2st.data.samples import Samples, Source
from ntk2st.networks.frozen import Linearised
from ntk2st.seeding import Seed
from ntk2st.training import BatchSize


def is_plain_step(options: Mapping[str, object]) -> bool:
    """Whether SGD with these options steps along the gradient alone."""
    return not any(options.get(key) for key in ("momentum", "weight_decay", "maximize"))


@dataclass(frozen=True)
class Protocol:
    """A problem, a network, a way to train it and a way to test it.

    Attributes:
        source: The two distributions.
        model: Makes a network from the ``shape`` of a row. Other keywords, such as ``width``,
            replace its settings.
        optimizer: Makes an optimiser from parameters.
        batch_size: See `ntk2st.training.batch_rows`.
        test: The level, and the permutations.
        loss: What training minimises.
        frozen: Train the network's linearisation, whose kernel never moves.
    """

    source: Source
    model: Callable[..., nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    batch_size: BatchSize
    test: stats.PermutationTest
    loss: stats.Loss = stats.loss
    frozen: bool = False

    def network(self, train: Samples, seed: Seed, **changes: object) -> nn.Module:
        """The initial network under this seed, for rows like these."""
        with seed.global_stream("weights"):
            network = self.model(shape=tuple(train.rows.shape[1:]), **changes)
        return Linearised(network) if self.frozen else network

    @property
    def learning_rate(self) -> float:
        """The rate that the optimiser is made with. `Run.step_sizes` has those of a run."""
        return float(self._sample_optimizer().defaults["lr"])

    @property
    def is_plain_sgd(self) -> bool:
        """Whether training steps along the gradient alone, as the theory assumes."""
        optimizer = self._sample_optimizer()
        return type(optimizer) is torch.optim.SGD and is_plain_step(optimizer.defaults)

    def _sample_optimizer(self) -> torch.optim.Optimizer:
        return self.optimizer([nn.Parameter(torch.zeros(1))])
