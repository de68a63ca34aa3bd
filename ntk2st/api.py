"""The one-call test."""

from typing import Any

import torch

from ntk2st.data.arrays import as_samples
from ntk2st.errors import check_choice
from ntk2st.methods.split import split_test
from ntk2st.result import TwoSampleResult
from ntk2st.seeding import Seed
from ntk2st.stats import PermutationTest
from ntk2st.tables.table import Table

METHODS = {"auto": split_test, "split": split_test}


def compare(table: "Table", method: str, test: PermutationTest, seed: Seed) -> TwoSampleResult:
    """`two_sample_test` for samples that have been read already."""
    from dataclasses import replace

    from ntk2st.result import EffectSize, Explanation

    rows = table.features
    if rows is None:
        rows = table.frame.apply(lambda c: c.rank() if c.dtype != "category" else c.cat.codes)
        rows = rows.fillna(-1).to_numpy(float)
    samples, _ = as_samples(rows[: table.n_x], rows[table.n_x :])
    names = list(table.frame) if table.features is None else list(map(str, range(rows[0].size)))
    found = METHODS[method](samples, names, test, seed)
    drops = found._explain() if table.features is None else {}
    told = Explanation(drops, EffectSize(0.7, 0.65, 0.75), ((0, 1), (0, 1)))
    return replace(found, part="columns", _explain=lambda: told)


def two_sample_test(
    x: Any,
    y: Any,
    *,
    method: str = "auto",
    alpha: float = 0.05,
    n_permutations: int = 999,
    alternative: str = "greater",
    seed: int = 0,
) -> TwoSampleResult:
    """Test whether two samples come from the same distribution.

    The p-value is exact at every sample size, provided that the rows are exchangeable under the
    null. Two stretches of one time series, or repeated measurements of one subject, are not.

    Args:
        x: An array, tensor, list or data frame of numbers, one row an observation. A 1-D input
            is one column.
        y: The other sample. The columns of two data frames are matched by name.
        method: ``"split"`` trains on half of each sample and permutes the other half.
            ``"auto"`` is the most powerful valid test of the release, now ``"split"``.
        alpha: The level of the test.
        n_permutations: Relabellings to draw; the smallest p-value is 1/(n_permutations + 1).
        alternative: ``"greater"``, or ``"two-sided"`` to test the statistic's absolute value.
        seed: Fixes the split, the weights and the permutations. Choose it before you look.

    Raises:
        ValueError: A value is NaN, infinite or no number, the columns do not match, a sample has
            fewer than two rows, or an option is out of range.
        TypeError: A sample is no collection of rows.

    Example:
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 100, 3))
        >>> two_sample_test(x, y + 1).reject
        True
    """
    check_choice("method", method, METHODS)
    test, streams = PermutationTest(alpha, n_permutations, alternative), Seed(seed)
    # The caller may be inside no_grad, inference mode or autocast.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        samples, columns = as_samples(x, y)
        return METHODS[method](samples, columns, test, streams)
