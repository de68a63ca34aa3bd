import math
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ntk2st import stats
from ntk2st.methods.permutations import PermutationTest
from ntk2st.methods.units import relabellings
from tests import oracles

tenths = st.lists(st.integers(-9, 9).map(lambda k: k / 10), min_size=1, max_size=5)


def permute(x, y, dtype=torch.float64, seed=0, **options):
    scores = torch.tensor([*x, *y], dtype=dtype)
    return PermutationTest(**options)(scores, len(x), np.random.default_rng(seed))


def whole_loss(x, y):
    scores, sizes = torch.tensor([*x, *y], dtype=torch.float64), (len(x), len(y))
    return stats.loss(scores, stats.labels(*sizes), stats.balance(*sizes)).item()


def test_loss_and_statistic_on_unequal_samples():
    x, y = [0.5, -0.25, 1.0], [-0.5, 0.25]
    assert whole_loss(x, y) == pytest.approx(145 / 192, rel=1e-14)
    assert permute(x, y).statistic.item() == pytest.approx(13 / 24, rel=1e-14)


@given(tenths, tenths)
def test_loss_is_the_papers_and_bounds_the_statistic(x, y):
    expected = (np.mean((np.array(x) - 1) ** 2) + np.mean((np.array(y) + 1) ** 2)) / 2
    assert whole_loss(x, y) == pytest.approx(expected, rel=1e-12)
    assert permute(x, y).statistic >= 2 * (1 - math.sqrt(expected)) - 1e-12


@given(tenths, tenths, st.booleans(), st.sampled_from([torch.float32, torch.float64]))
def test_small_samples_get_the_exact_pvalue(x, y, two_sided, dtype):
    found = permute(x, y, dtype, alternative="two-sided" if two_sided else "greater")
    assert found.pvalue.item() == pytest.approx(oracles.exact_pvalue(x, y, two_sided), rel=1e-12)


def test_pvalue_is_never_zero():
    assert permute(range(100, 120), range(20), n_permutations=19).pvalue == 0.05


def test_default_is_one_sided():
    x, y = range(20), range(100, 120)
    assert permute(x, y).pvalue == 1
    assert permute(x, y, alternative="two-sided").pvalue == 0.001


@pytest.mark.parametrize("value", [0.0, 0.3, -1e9])
def test_constant_scores_all_tie(value):
    assert permute([value] * 12, [value] * 31).pvalue == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounded_ties_count_in_every_order(dtype):
    orders = [(x, y) for x in permutations([0.1, 0.2, 0.7]) for y in permutations([0.3, 0.4, 0.6])]
    assert {permute(*pair, dtype, alternative="two-sided").pvalue.item() for pair in orders} == {
        0.7
    }


def test_unequal_sizes_are_kept():
    found = permute([1, 2], range(5, 10), alternative="two-sided")
    assert (found.pvalue.item(), len(found.null)) == (1 / 21, 20)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_statistic_that_is_not_finite_is_refused(bad):
    for observed, null in [(bad, [0.0, 1.0]), (2.0, [0.0, bad])]:
        with pytest.raises(ValueError, match="no p-value"):
            stats.pvalue(torch.tensor(observed), torch.tensor(null))
    with pytest.raises(ValueError, match="no p-value"):
        permute([1, bad], [0, 0])


def test_an_empty_side_is_refused():
    with pytest.raises(ValueError, match="held-out rows"):
        permute([], [1, 2])


def test_each_permuted_statistic_equals_a_recomputation():
    scores = np.random.default_rng(1).normal(size=15)
    null = permute(scores[:6], scores[6:], n_permutations=50).null
    (contrasts,) = relabellings(6, 9, 50, np.random.default_rng(0))
    in_x = contrasts.numpy() > 0
    assert (in_x.sum(1) == 6).all()
    np.testing.assert_allclose(null, [scores[m].mean() - scores[~m].mean() for m in in_x])


def test_chunks_change_nothing(monkeypatch):
    whole = permute(range(30), range(10, 30)).null
    monkeypatch.setattr("ntk2st.methods.units._CHUNK_ENTRIES", 350)
    torch.testing.assert_close(permute(range(30), range(10, 30)).null, whole)


@pytest.mark.slow
def test_null_pvalues_are_uniform():
    generator = np.random.default_rng(0)
    test = PermutationTest(n_permutations=19)
    draws = torch.from_numpy(generator.exponential(size=(4000, 30)))
    pvalues = torch.stack([test(scores, 7, generator).pvalue for scores in draws])
    for level in (0.05, 0.25, 0.5):
        error = math.sqrt(level * (1 - level) / 4000)
        assert (pvalues <= level).double().mean() == pytest.approx(level, abs=3.5 * error)


def test_leading_axes_are_separate_tests():
    scores = torch.randn(3, 40)
    together = PermutationTest()(scores, 15, np.random.default_rng(0)).pvalue
    assert together.tolist() == [permute(row[:15], row[15:]).pvalue.item() for row in scores]
