"""The paper's test: train on one part of the rows, permute the labels of the other."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from ntk2st import stats
from ntk2st.data.finite import partition
from ntk2st.data.samples import Samples
from ntk2st.data.scaling import standardising
from ntk2st.methods.witness import learn_witness
from ntk2st.networks.scoring import score, score_blind
from ntk2st.result import TwoSampleResult
from ntk2st.seeding import Seed

_FULL_SCALE_COLUMNS = 20  # Wider rows are shrunk to this squared length, to keep steps small.


def split_test(
    samples: Samples, columns: list[str], test: stats.PermutationTest, seed: Seed
) -> TwoSampleResult:
    """Scale the pooled rows, learn a witness on half of each sample and test the other half."""
    rows = samples.rows.flatten(1)
    rows = standardising(rows)(rows)
    rows *= min(1.0, math.sqrt(_FULL_SCALE_COLUMNS / len(columns)))
    train, held_out, _ = partition(samples.with_rows(rows.float()), seed)
    witness = learn_witness(train, seed)
    explain = partial(importances, witness, held_out, columns, seed)
    return held_out_test(witness, held_out, test, seed, (samples.n_x, samples.n_y), explain)


def held_out_test(
    network: nn.Module,
    held_out: Samples,
    test: stats.PermutationTest,
    seed: Seed,
    sizes: tuple[int, int],
    explain: Callable[[], dict[str, float]] = dict,
) -> TwoSampleResult:
    """Test a trained network on rows that it never saw; ``sizes`` count the trained rows too."""
    scores = score_blind(network, held_out.rows)
    statistic, pvalue, null = test(scores, held_out.n_x, seed.generator("permutations"))
    return TwoSampleResult(
        method="split",
        statistic=statistic.item(),
        pvalue=pvalue.item(),
        alpha=float(test.alpha),
        n_x=sizes[0],
        n_y=sizes[1],
        seed=int(seed.value),
        null_distribution=null.numpy(),
        _explain=explain,
    )


def importances(
    network: nn.Module, held_out: Samples, columns: list[str], seed: Seed
) -> dict[str, float]:
    """How much the held-out statistic falls when each column is shuffled among the pooled rows."""
    rows = held_out.rows.clone()
    order = torch.from_numpy(seed.generator("importances").permutation(len(rows)))
    whole = stats.statistic(score(network, rows), held_out.n_x)
    drops = {}
    for index, column in enumerate(columns):
        rows[:, index] = held_out.rows[order, index]
        drops[column] = (whole - stats.statistic(score(network, rows), held_out.n_x)).item()
        rows[:, index] = held_out.rows[:, index]
    return dict(sorted(drops.items(), key=lambda item: -item[1]))
