"""Whether a replay is the run that was made.

A callback or a setting can change training in any way, so none is looked for. The run is
repeated, and compared with the statistics that it logged and the weights that it ended with.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.samples import Samples
from ntk2st.errors import DivergenceError
from ntk2st.networks.scoring import is_plain, score

# A replay agrees if it is within this share of what training changed.
_TOLERANCE = 1e-3
# Training amplifies rounding, which differs between devices and numbers of processes. So it may
# also be this many times as far off as float32 is from float64, up to a larger share.
_ROUNDING_FACTOR, _MAX_TOLERANCE = 10, 0.1
_FLOAT32_NOISE = 1e-6
_EARLY_STEPS = 32  # The log is compared at each of these, and then as the step doubles.

Trace = dict[int, Tensor]


class Record(NamedTuple):
    """What a run left: its training rows, its log, and its network after ``steps`` steps."""

    train: Samples
    metrics: pd.DataFrame
    trained: nn.Module
    steps: int


class Agreement:
    """Compares a replay with a run's record, as far as it is asked to, and remembers.

    Args:
        record: What the run left.
        initial: Makes the network before training.
        replay: Trains a network for some steps, yielding 0 and then each step.
    """

    def __init__(
        self,
        record: Record,
        initial: Callable[[], nn.Module],
        replay: Callable[[nn.Module, int], Iterator[int]],
    ) -> None:
        self.record, self.initial, self.replay = record, initial, replay
        log = record.metrics.reindex(columns=["step", "stat/train", "loss"]).dropna().to_numpy()
        self.logged = {int(row[0]): row[1:] for row in log.astype(float) if row[0] <= record.steps}
        self.agreed, self.differs = 0, math.inf

    def doubt(self, steps: int, affordable: int) -> str:
        """Why the first ``steps`` steps of a replay cannot stand for the run's; empty if they can.

        The first call repeats ``affordable`` steps, or as many as it has to.
        """
        if self.agreed < steps and self.differs == math.inf:
            wanted, last = max(steps, affordable), self.record.steps
            end = min(step for step in (*self.logged, last) if step >= wanted)
            if end > max(10 * wanted, 1000):
                return (
                    "the run is too long to repeat, and logged too little to check a part of it "
                    "against; log stat/train more often"
                )
            self._compare(end)
        if steps <= self.agreed:
            return ""
        return (
            f"a replay differs from the run by step {self.differs:,}: a callback, a low precision "
            "or another setting changed more than the learning rate"
        )

    def _compare(self, end: int) -> None:
        marks = {end}
        for step in sorted(self.logged):
            if step < end and (step <= _EARLY_STEPS or step >= 2 * max(marks - {end}, default=0)):
                marks.add(step)
        # Analyses replay in float64, where a network's own noise may be drawn differently.
        exact = all(part.dtype == torch.float32 for part in self.record.trained.parameters())
        dtypes = [torch.float32, torch.float64]
        first, second = dtypes if exact and is_plain(self.record.trained) else dtypes[::-1]
        replayed = self._trace(first, marks)
        self.agreed, self.differs = self._first_difference(marks, replayed, replayed)
        if self.differs < math.inf:
            other = self._trace(second, marks)
            self.agreed, self.differs = self._first_difference(marks, replayed, other)

    def _trace(self, dtype: torch.dtype, marks: set[int]) -> Trace:
        """T_train and the loss at the marked steps, and under −1 the last weights."""
        network, train, trace = self.initial().to(dtype), self.record.train, {}
        with suppress(DivergenceError):
            for step in self.replay(network, max(marks)):
                if step in marks and step in self.logged:
                    scores = score(network, train.rows).double()
                    loss = stats.loss(scores, train.labels, train.balance)
                    trace[step] = torch.stack([stats.statistic(scores, train.n_x), loss])
            trace[-1] = _weights(network)
        return trace

    def _first_difference(
        self, marks: set[int], replayed: Trace, other: Trace
    ) -> tuple[int, float]:
        """The last step that agrees, and the first that does not."""

        def agrees(key: int, actual: Tensor, change: float) -> bool:
            if key not in replayed or replayed[key].shape != actual.shape:
                return False
            rounding = _ROUNDING_FACTOR * (replayed[key] - other.get(key, replayed[key])).norm()
            allowed = rounding.clamp(_TOLERANCE * change, _MAX_TOLERANCE * change)
            return bool((replayed[key] - actual).norm() <= allowed + _FLOAT32_NOISE * actual.norm())

        agreed, change = 0, 0.0
        for step in sorted(marks & self.logged.keys()):
            values = self.logged[step]
            change = max(change, float(np.linalg.norm(values - self.logged[min(self.logged)])))
            if not agrees(step, torch.from_numpy(values), change):
                return agreed, step
            agreed = step
        if max(marks) == self.record.steps:
            start, final = _weights(self.initial()), _weights(self.record.trained)
            if start.shape != final.shape or not agrees(-1, final, (final - start).norm().item()):
                return 0, self.record.steps  # The log missed the change, so it cannot date it.
        return max(marks), math.inf


def _weights(network: nn.Module) -> Tensor:
    return torch.cat([part.detach().double().flatten() for part in network.parameters()])
