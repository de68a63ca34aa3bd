"""The paper's test: train on one part of the rows, permute the labels of the other."""

import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.pooled import Pooled
from ntk2st.methods.units import Units
from ntk2st.methods.verdict import Verdict
from ntk2st.methods.witness import learn_witness
from ntk2st.networks.scoring import score
from ntk2st.seeding import Seed


def split(pooled: Pooled, test: stats.PermutationTest, seed: Seed) -> Verdict:
    """Learn a witness on half of each sample, and test its mean difference on the other half."""
    train, held_out = halves(pooled, seed)
    units = Units(held_out, seed.generator("permutations"), most=len(held_out))
    draws, tolerance = differences(learn_witness(train, seed), held_out, units, test.n_permutations)
    two_sided = test.alternative == "two-sided"
    draws = draws.abs() if two_sided else draws
    pvalue = stats.pvalue(draws[0], draws[1:], tolerance).item()
    floor = stats.smallest_pvalue(
        units.log_labellings, test.n_permutations, two_sided and units.mirrored
    )
    return Verdict(draws[0].item(), pvalue, draws[1:], "split", floor)


def halves(pooled: Pooled, seed: Seed) -> tuple[Pooled, Pooled]:
    """Rows to train on, and as many or a few more to hold out."""
    held_out = pooled.deal(2, seed.generator("split")) == 1
    return pooled.take(~held_out), pooled.take(held_out)


def differences(
    network: nn.Module, pooled: Pooled, units: Units, count: int, exhaust: bool = True
) -> tuple[Tensor, float]:
    """The mean difference of the scores under each of `Units.contrasts`, and its rounding error."""
    scores = score(network, pooled.rows).double()
    means = units.means(lambda rows: scores[rows, None])[:, 0]
    draws = torch.cat([contrasts @ means for contrasts in units.contrasts(count, exhaust)])
    return draws, 2 * torch.finfo(pooled.rows.dtype).eps * scores.abs().max().item()
