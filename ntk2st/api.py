"""The one-call test."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any

from torch import nn

from ntk2st.cautions import cautions
from ntk2st.data.arrays import as_table
from ntk2st.data.matching import matchings
from ntk2st.data.pooled import Pooled
from ntk2st.errors import InputError, check_choice
from ntk2st.explanation import explain
from ntk2st.methods.auto import auto
from ntk2st.methods.sequential import sequential
from ntk2st.methods.spectral import network_kernel, spectral
from ntk2st.methods.split import split
from ntk2st.methods.verdict import Verdict
from ntk2st.networks.isolation import isolated
from ntk2st.result import Explanation, TwoSampleResult
from ntk2st.seeding import Seed
from ntk2st.stats import PermutationTest, permutations_for
from ntk2st.tables import Table

Method = Callable[[Pooled, PermutationTest, Seed], Verdict]
METHODS: dict[str, Method] = {
    "auto": auto,
    "split": split,
    "spectral": spectral,
    "sequential": sequential,
}


def two_sample_test(
    x: Any,
    y: Any,
    *,
    method: str = "auto",
    alpha: float = 0.05,
    n_permutations: int | None = None,
    alternative: str = "greater",
    seed: int = 0,
    ignore: Iterable[str] = (),
    group: str | None = None,
    network: nn.Module | None = None,
) -> TwoSampleResult:
    """Test whether two samples come from the same distribution.

    The p-value is exact at every sample size, provided that the rows, or their groups, are
    exchangeable under the null. Two stretches of one time series are not.

    Args:
        x: One row an observation. A pandas or polars frame may hold numbers, labels, dates and
            missing values. An array, tensor or list holds finite numbers: 1-D for one column,
            and ``(n, channels, height, width)`` for images.
        y: The other sample. The columns of two data frames are matched by name.
        method: ``"spectral"`` uses the kernel of an untrained network on all the rows.
            ``"split"`` trains on half of them and tests the rest. ``"sequential"`` tests each
            block of rows and then trains on it. ``"auto"`` combines the most powerful parts.
        alpha: The level of the test.
        n_permutations: Relabellings to draw; the smallest p-value is 1/(n_permutations + 1).
            By default 999, or 10/alpha − 1 if that is more.
        alternative: ``"greater"``, or ``"two-sided"`` for the absolute value of a trained
            network's statistic. The other statistics are squares, and have no sign.
        seed: Fixes the split, the weights and the permutations. Choose it before you look.
        ignore: Columns to leave out, such as an ID.
        group: A column whose value says which rows belong together, such as a patient.
        network: For ``"spectral"``, a module whose kernel replaces the infinite-width one. It gets
            the rows unscaled, and must never have seen which sample they are in.

    Raises:
        ValueError: A value is unusable, the columns do not match, a sample has fewer than two
            rows, or an option is out of range.
        TypeError: A sample is no collection of rows.

    Example:
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 100, 3))
        >>> two_sample_test(x, y + 1).reject
        True
    """
    check_choice("method", method, METHODS)
    if n_permutations is None:
        n_permutations = permutations_for(alpha)
    test, streams = PermutationTest(alpha, n_permutations, alternative), Seed(seed)
    if network is not None and method != "spectral":
        raise InputError(f'network needs method="spectral"; {method!r} has a network of its own')
    return compare(as_table(x, y, ignore, group), method, test, streams, network)


def compare(
    table: Table, method: str, test: PermutationTest, seed: Seed, network: nn.Module | None = None
) -> TwoSampleResult:
    """`two_sample_test` for samples that have been read already."""

    def run(pooled: Pooled) -> Verdict:
        if network is None:
            return METHODS[method](pooled, test, seed)
        return spectral(pooled, test, seed, network_kernel(network, table, pooled))

    with isolated():
        tested = matchings(Pooled.of(table, seed), seed)
        verdicts = [run(pooled) for pooled in tested]
    verdict, floor = max(verdicts, key=attrgetter("pvalue")), max(each.floor for each in verdicts)
    unreached = test.out_of_reach(floor, verdict.pvalue)
    return TwoSampleResult(
        method=method,
        statistic=verdict.statistic,
        pvalue=verdict.pvalue,
        alpha=float(test.alpha),
        n_x=table.n_x,
        n_y=table.n_y,
        seed=int(seed.value),
        null_distribution=verdict.null.numpy(),
        part=verdict.part,
        warnings=(*unreached, *cautions(table), *table.notes),
        _explain=partial(_explained, tested[-1], table.n_x, seed),
        can_reject=not unreached,
    )


def _explained(pooled: Pooled, n_x: int, seed: Seed) -> Explanation:
    with isolated():
        return explain(pooled, n_x, seed)
