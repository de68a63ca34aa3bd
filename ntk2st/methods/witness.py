"""Learn a score that is high on P and low on Q, with no setting to tune."""

import math
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.pooled import Pooled
from ntk2st.data.samples import Samples
from ntk2st.methods.adam import Adam
from ntk2st.networks import PairedMLP, antisymmetric
from ntk2st.networks.bodies import Scale
from ntk2st.networks.scoring import score
from ntk2st.seeding import Seed
from ntk2st.training import Batches, fit

_WIDTH = 128
_BATCH_SIZE = 256
_LEARNING_RATE = 0.01
_LASSO = 0.01
_LASSO_ROWS = 2000  # Past these it fades like the noise, or it would wipe out every input.
_SQUARED_LENGTH = 20  # Longer rows are shrunk to this, to keep the steps small.
_STEPS = (400, 4000)  # Twenty epochs, within these limits.
_SNAPSHOTS = 7
_MIN_TO_VALIDATE = 50


class Learner:
    """A zero-output network that trains with Adam: a CNN for images, or else the paired MLP.

    After each step, a group lasso shrinks all the MLP's weights from each input, so that columns
    that carry nothing drop out.
    """

    def __init__(self, rows: Tensor, seed: Seed) -> None:
        shape, self.seed = rows.shape[1:], seed
        self.is_convolutional = len(shape) == 3
        with seed.global_stream("weights"):
            body = _cnn(shape) if self.is_convolutional else PairedMLP(shape, _WIDTH)
        squared_length = rows[:1000].square().sum().item() / len(rows[:1000])
        shrunk = not self.is_convolutional and squared_length > _SQUARED_LENGTH
        scale = Scale(math.sqrt(_SQUARED_LENGTH / squared_length) if shrunk else 1.0)
        self.network = nn.Sequential(scale, body).float()
        halves = (body.plus, body.minus) if isinstance(body, PairedMLP) else ()
        self._inputs: list[Tensor] = [next(half.parameters()) for half in halves]
        self.batch_size = _BATCH_SIZE // 4 if self.is_convolutional else _BATCH_SIZE
        rate = _LEARNING_RATE / 5 if self.is_convolutional else _LEARNING_RATE
        self._optimizer = Adam(self.network.parameters(), rate)

    def train(self, samples: Samples, steps: int) -> Iterator[int]:
        """Go on training, and yield the count of these steps after each."""
        batches = Batches(samples, self.batch_size, self.seed)
        lasso = _LASSO * math.sqrt(min(1, _LASSO_ROWS / len(samples)))
        for step in fit(self.network, self._optimizer, batches, steps):
            if self._inputs:
                with torch.no_grad():
                    kept = (1 - lasso / torch.cat(self._inputs).norm(dim=0)).clamp_(min=0)
                    for weight in self._inputs:
                        weight.mul_(kept)
            yield step


def _cnn(shape: torch.Size) -> nn.Module:
    channels, *sides = shape
    height, width = (min(7, math.ceil(side / 4)) for side in sides)
    return antisymmetric(
        nn.Sequential(
            *(nn.Conv2d(channels, 8, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()),
            nn.AdaptiveAvgPool2d((height, width)),
            nn.Flatten(),
            nn.Linear(16 * height * width, 1),
        )
    )


class Witness(nn.Module):
    """A weighted sum of one network at several moments of its training."""

    def __init__(self, snapshots: list[nn.Module], weights: list[float]) -> None:
        super().__init__()
        self.snapshots, self.weights = nn.ModuleList(snapshots), weights

    def forward(self, rows: Tensor) -> Tensor:
        terms = zip(self.weights, self.snapshots, strict=True)
        return torch.stack([weight * snapshot(rows) for weight, snapshot in terms]).sum(0)

    def leaning(self) -> Tensor:
        """For an MLP, the size of the first layer's weights from each input."""
        firsts = [next(snapshot.parameters()).detach().norm(dim=0) for snapshot in self.snapshots]
        return firsts[0].new_tensor(self.weights) @ torch.stack(firsts)


def learn_witness(pooled: Pooled, seed: Seed) -> Witness:
    """Train, and blend snapshots taken as the step count doubles.

    A shift in the mean is learned in a few steps and then buried by overfitting, while an
    interaction takes hundreds. A fifth of the rows is kept back to weigh the snapshots.
    """
    kept = np.zeros(len(pooled), dtype=bool)
    if pooled.smaller >= _MIN_TO_VALIDATE:
        kept = pooled.deal(5, seed.generator("validation")) == 0
    train = pooled.take(~kept).samples()
    validation = pooled.take(kept).samples() if kept.any() else None

    learner = Learner(pooled.rows, seed)
    steps = min(max(20 * math.ceil(len(train) / _BATCH_SIZE), _STEPS[0]), _STEPS[1])
    moments = {steps >> halvings for halvings in range(_SNAPSHOTS)}
    snapshots = [
        deepcopy(learner.network) for step in learner.train(train, steps) if step in moments
    ]

    evidence = torch.tensor([_evidence(snapshot, validation) for snapshot in snapshots])
    spreads = [score(snapshot, pooled.rows[:4096]).std().item() or 1.0 for snapshot in snapshots]
    shares = evidence.softmax(0).tolist()
    return Witness(list(snapshots), [a / b for a, b in zip(shares, spreads, strict=True)])


def _evidence(network: nn.Module, validation: Samples | None) -> float:
    """The log likelihood ratio z²/2 of the network's statistic on the validation rows."""
    if validation is None:
        return 0.0
    scores = score(network, validation.rows)
    error = scores.std().item() * math.sqrt(1 / validation.n_x + 1 / validation.n_y)
    z = stats.statistic(scores, validation.n_x).item() / error if error else 0.0
    return max(z, 0.0) ** 2 / 2
