import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ntk2st import two_sample_test
from ntk2st.methods.units import Units
from tests.methods.helpers import METHODS, pool, visits


def differences(pooled, count=10**4, **options):
    """The mean difference of the scaled rows under each labelling, the true one first."""
    units = Units(pooled, np.random.default_rng(0), **options)
    means = units.means(lambda rows: pooled.rows[rows].double())
    return torch.cat(list(units.contrasts(count))) @ means, means


@given(st.integers(2, 6), st.integers(2, 6), st.integers(0, 99))
def test_all_labellings_have_the_stated_mean_and_covariance(n_x, n_y, seed):
    rows = np.random.default_rng(seed).normal(size=(n_x + n_y, 2))
    pooled = pool(rows[:n_x], rows[n_x:])
    draws, means = differences(pooled)
    x, y = (pooled.rows[side].double() for side in pooled.masks)
    assert torch.allclose(draws[0], x.mean(0) - y.mean(0))
    assert draws.mean(0).abs().max() < 1e-12
    assert torch.allclose(draws.T @ draws / len(draws), means.T @ means)


def test_bundles_keep_the_mean_difference_of_their_rows():
    pooled = pool(*np.random.default_rng(0).normal(size=(2, 512, 1)))
    draws, means = differences(pooled, 3, most=256)
    x, y = (pooled.rows[side].double() for side in pooled.masks)
    assert len(means) == 256
    assert torch.allclose(draws[0], x.mean(0) - y.mean(0))


def test_paired_groups_swap_their_sides():
    rng = np.random.default_rng(0)
    pooled = pool(visits(rng, range(3)), visits(rng, range(3), each=2), group="patient")
    a = pooled.rows[:, 0].double().numpy()
    x, y = ([a[side & (pooled.groups == g)].mean() for g in range(3)] for side in pooled.masks)
    signs = 1 - 2 * np.indices((2, 2, 2)).reshape(3, -1).T
    expected = signs @ np.subtract(x, y) / 3
    draws = differences(pooled, 200)[0][:, 0].numpy()
    assert draws[0] == pytest.approx(expected[0])
    assert np.unique(draws.round(10)) == pytest.approx(np.sort(expected))


@given(st.integers(2, 5), st.integers(0, 99))
def test_a_deal_keeps_groups_whole(hands, seed):
    rng = np.random.default_rng(seed)
    pooled = pool(visits(rng, range(9)), visits(rng, range(4, 15)), group="patient")
    dealt = pooled.folds(hands, rng)
    assert len(set(zip(pooled.groups, dealt, strict=True))) == 15


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_pairing_finds_a_change_that_is_small_beside_the_groups(method):
    rng = np.random.default_rng(0)
    x, y = visits(rng, range(60)), visits(rng, range(60))
    result = two_sample_test(x, y.assign(b=y.b + 0.3), method=method, group="patient")
    assert result.pvalue <= 0.01
    assert list(result.importances) == ["b", "a"]
