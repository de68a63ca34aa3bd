"""Learn a score that is high on P and low on Q, with no setting to tune."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.samples import Samples
from ntk2st.networks import PairedMLP
from ntk2st.networks.scoring import score
from ntk2st.seeding import Seed
from ntk2st.training import Batches, fit

_WIDTH = 128
_BATCH_SIZE = 256
_LEARNING_RATE = 0.01
_STEPS = (400, 4000)  # Twenty epochs, within these limits.
_SNAPSHOTS = 7
_MIN_TO_VALIDATE = 50


class Witness(nn.Module):
    """A weighted sum of one network at several moments of its training."""

    def __init__(self, snapshots: list[nn.Module], weights: list[float]) -> None:
        super().__init__()
        self.snapshots, self.weights = nn.ModuleList(snapshots), weights

    def forward(self, rows: Tensor) -> Tensor:
        terms = zip(self.weights, self.snapshots, strict=True)
        return torch.stack([weight * snapshot(rows) for weight, snapshot in terms]).sum(0)


def learn_witness(train: Samples, seed: Seed) -> Witness:
    """Train the paired network with Adam, and blend snapshots taken as the step count doubles.

    A shift in the mean is learned in a few steps and then buried by overfitting, while an
    interaction takes hundreds. A fifth of the training rows is kept back to weigh the snapshots.
    """
    validation = None
    if min(train.n_x, train.n_y) >= _MIN_TO_VALIDATE:
        cut_x, cut_y = train.n_x // 5, train.n_y // 5
        validation = Samples.of(train.x[:cut_x], train.y[:cut_y])
        train = Samples.of(train.x[cut_x:], train.y[cut_y:])

    with seed.global_stream("weights"):
        network = PairedMLP(train.rows.shape[1:], _WIDTH).to(train.rows)
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    batches = Batches(train, _BATCH_SIZE, seed)
    steps = min(max(20 * batches.per_epoch, _STEPS[0]), _STEPS[1])
    moments = {steps >> halvings for halvings in range(_SNAPSHOTS)}
    snapshots = [
        deepcopy(network) for step in fit(network, optimizer, batches, steps) if step in moments
    ]

    evidence = torch.tensor([_evidence(snapshot, validation) for snapshot in snapshots])
    spreads = [score(snapshot, train.rows).std().item() or 1.0 for snapshot in snapshots]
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
