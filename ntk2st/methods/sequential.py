"""Test each block of rows with the network trained on the blocks before it."""

import math
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.pooled import Pooled
from ntk2st.methods.split import differences
from ntk2st.methods.units import Units
from ntk2st.methods.verdict import Verdict
from ntk2st.methods.witness import Learner, Witness
from ntk2st.seeding import Seed

_BLOCKS = 8
_FEWEST = 5  # Groups of the smaller sample in a block, unless that leaves fewer than two blocks.
_STEPS = (80, 400)  # Before each block: one for every 25 rows in all, within these limits.
_SNAPSHOTS = 4


def sequential(pooled: Pooled, test: stats.PermutationTest, seed: Seed) -> Verdict:
    """Combine the blocks' permutation tests with weights that are fixed beforehand.

    Given all earlier blocks, the rank of a block's statistic among its draws is uniform. So the
    ranks are independent, and their weighted normal scores, summed, can be set against the same
    sum for each draw.
    """
    count = min(_BLOCKS, max(2, pooled.smaller // _FEWEST))
    blocks = pooled.deal(count, seed.generator("blocks"))
    learner = Learner(pooled.rows, seed)
    steps = min(max(len(pooled) // 25, _STEPS[0]), _STEPS[1])
    combined = torch.zeros(test.n_permutations + 1, dtype=torch.float64)
    two_sided, floors = test.alternative == "two-sided", []
    for index in range(1, count):
        witness = _continued(learner, pooled.take(blocks < index), steps)
        block = pooled.take(blocks == index)
        units = Units(block, seed.generator("block permutations", index))
        draws, tolerance = differences(witness, block, units, test.n_permutations, exhaust=False)
        draws = draws.abs() if two_sided else draws
        # Later blocks meet a better network, and count for more.
        combined += index * normal_scores(draws, tolerance, seed.generator("ties", index))
        mirrored = two_sided and units.mirrored
        floors.append(stats.smallest_pvalue(units.log_labellings, test.n_permutations, mirrored))
    combined /= math.hypot(*range(count))
    pvalue = stats.pvalue(combined[0], combined[1:], 1e-9).item()
    # At best the true labelling leads every block, behind only the draws that tie with it.
    best = torch.special.ndtri(torch.tensor(floors, dtype=torch.float64))
    best = best @ torch.arange(1, count).double() / math.hypot(*range(count))
    floor = max(torch.special.ndtr(best).item(), 1 / (test.n_permutations + 1))
    return Verdict(combined[0].item(), pvalue, combined[1:], "sequential", floor)


def normal_scores(draws: Tensor, tolerance: float, generator: np.random.Generator) -> Tensor:
    """The normal quantile of each draw's rank, where the first loses every tie.

    That is never better for it than breaking ties at random, which would make its rank uniform.
    The others' ties are broken at random: by position, the same draws would lead in every block.
    """
    lowered = torch.cat([draws[:1] - tolerance, draws[1:]])
    order = torch.from_numpy(np.r_[0, 1 + generator.permutation(len(draws) - 1)])
    ranks = order[lowered[order].argsort(stable=True)].argsort()
    return torch.special.ndtri((ranks.double() + 0.5) / len(draws))


def _continued(learner: Learner, seen: Pooled, steps: int) -> nn.Module:
    """Train on, and average the network over the second half of these steps."""
    moments = {steps - back * steps // (2 * _SNAPSHOTS) for back in range(_SNAPSHOTS)}
    training = learner.train(seen.samples(), steps)
    snapshots: list[nn.Module] = [deepcopy(learner.network) for step in training if step in moments]
    return Witness(snapshots, [1.0] * len(snapshots))
