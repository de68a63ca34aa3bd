"""The default test: all that needs no training on shared permutations, and a trained network."""

import math
from dataclasses import replace

from ntk2st import stats
from ntk2st.data.pooled import Pooled
from ntk2st.methods.columns import columns
from ntk2st.methods.fusion import Bank, fuse
from ntk2st.methods.local import local
from ntk2st.methods.pairs import pairs
from ntk2st.methods.ranks import Ranks
from ntk2st.methods.sequential import sequential
from ntk2st.methods.spectral import limit_kernel, modes
from ntk2st.methods.units import Units
from ntk2st.methods.verdict import Verdict
from ntk2st.networks.fused import reuse_freed_memory
from ntk2st.seeding import Seed

_TRAINED_SHARE = 0.1
_FEWEST_GROUPS = 500
_FEWEST_FEATURES = 3  # Two are seen whole by the statistics of pairs.
_DRAWS_BEYOND = 5  # Of the trained part's null, expected beyond its share of alpha.


def auto(pooled: Pooled, test: stats.PermutationTest, seed: Seed) -> Verdict:
    """Bonferroni's combination of the two, with shares that no label has a say in."""
    reuse_freed_memory()
    units = Units(pooled, seed.generator("permutations"))
    untrained = fuse(untrained_parts(pooled, units), units, test.n_permutations)
    share = trained_share(pooled, test)
    # Levels under `least` belong to the untrained parts alone. That spares training once they
    # have decided, and keeps the smallest p-value at 1/(B + 1).
    least = min(test.alpha, 10 / (test.n_permutations + 1))
    if not share or untrained.pvalue <= (1 - share) * least * (1 + 1e-12):
        return untrained
    draws = min(math.ceil(_DRAWS_BEYOND / (share * test.alpha) - 1.5), stats.MAX_PERMUTATIONS)
    trained = sequential(
        pooled, replace(test, n_permutations=max(draws, test.n_permutations)), seed
    )
    pvalues = min(1.0, untrained.pvalue / (1 - share)), trained.pvalue / share
    verdict = untrained if pvalues[0] <= pvalues[1] else trained
    return verdict._replace(
        pvalue=max(least, float(f"{min(pvalues):.12g}")),  # 0.005 / 0.1 must not round above 0.05.
        null=verdict.null[: test.n_permutations],
        floor=untrained.floor,
    )


def untrained_parts(pooled: Pooled, units: Units) -> dict[str, list[Bank]]:
    """The statistics of each part that needs no training."""
    ranks = Ranks(pooled.rows)
    return {
        "columns": columns(ranks, units),
        "pairs": pairs(ranks, units),
        "local": local(pooled.rows, units),
        "spectral": modes(limit_kernel(pooled.rows), units),
    }


def trained_share(pooled: Pooled, test: stats.PermutationTest) -> float:
    """The share of alpha for the trained network: none where it has too little to learn from.

    Nor has it any if the permutations are so few that the other parts need all of alpha.
    """
    enough = pooled.smaller >= _FEWEST_GROUPS and pooled.rows[0].numel() >= _FEWEST_FEATURES
    spare = test.reaches(1 / (test.n_permutations + 1) / (1 - _TRAINED_SHARE))
    return _TRAINED_SHARE if enough and spare else 0.0
