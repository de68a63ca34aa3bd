"""The default test: all that needs no training on shared permutations, and a trained network."""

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
_FEWEST_PERMUTATIONS = 199  # With fewer, that share of 0.05 is out of reach.


def auto(pooled: Pooled, test: stats.PermutationTest, seed: Seed) -> Verdict:
    """Bonferroni's combination of the two, with shares that no label has a say in."""
    reuse_freed_memory()
    units = Units(pooled, seed.generator("permutations"))
    untrained = fuse(untrained_parts(pooled, units), units, test.n_permutations)
    share = trained_share(pooled, test.n_permutations)
    # The trained part's p-value is 1/(B + 1) or more. At levels that it cannot reach with its
    # share, the other parts have all of alpha.
    if share * round(untrained.pvalue * (test.n_permutations + 1)) < 1:
        return untrained
    trained = sequential(pooled, test, seed)
    pvalues = min(1.0, untrained.pvalue / (1 - share)), trained.pvalue / share
    verdict = untrained if pvalues[0] <= pvalues[1] else trained
    return verdict._replace(pvalue=min(pvalues), floor=untrained.floor)


def untrained_parts(pooled: Pooled, units: Units) -> dict[str, list[Bank]]:
    """The statistics of each part that needs no training."""
    ranks = Ranks(pooled.rows)
    return {
        "columns": columns(ranks, units),
        "pairs": pairs(ranks, units),
        "local": local(pooled.rows, units),
        "spectral": modes(limit_kernel(pooled.rows), units),
    }


def trained_share(pooled: Pooled, permutations: int) -> float:
    """The share of alpha for the trained network: none where it has too little to learn from."""
    enough = pooled.smaller >= _FEWEST_GROUPS and pooled.rows[0].numel() >= _FEWEST_FEATURES
    return _TRAINED_SHARE if enough and permutations >= _FEWEST_PERMUTATIONS else 0.0
