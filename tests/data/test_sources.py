import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ntk2st.data import Digits, Files, Gaussian, Mixture
from ntk2st.data.finite import digit_images
from ntk2st.data.scaling import standardising
from ntk2st.seeding import Seed


def distinct(*parts):
    return [{row.numpy().tobytes() for row in rows} for rows in parts]


@pytest.mark.parametrize("source", [Mixture(n_train=50), Gaussian(n_train=50), Digits()])
def test_parts_are_disjoint_and_follow_the_seed(source):
    parts = [*source.draw(Seed(0)), source.population(Seed(0))]
    assert len(set.union(*distinct(*(part.rows for part in parts)))) == sum(map(len, parts))
    assert source.draw(Seed(0))[0].rows.equal(parts[0].rows)
    for other in (Seed(1), Seed(0, replicate=1)):
        assert not source.draw(other)[0].rows.equal(parts[0].rows)


@pytest.mark.parametrize(("same", "correlation"), [(False, 0.5), (True, 0.0)])
def test_gaussian_moments(same, correlation):
    train, _ = Gaussian(dim=3, n_train=100_000, same=same).draw(Seed(0))
    np.testing.assert_allclose(np.cov(train.x.T), np.eye(3), atol=0.02)
    expected = [[1, correlation, 0], [correlation, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(np.cov(train.y.T), expected, atol=0.02)


def test_mixture_has_the_papers_distance():
    from scipy.stats import multivariate_normal

    def density(rows, correlation):
        total = 0
        for mean, sign in [(0.0, 1), (0.5, -1)]:
            covariance = np.eye(20)
            covariance[0, 1] = covariance[1, 0] = sign * correlation
            total += multivariate_normal(np.full(20, mean), covariance).pdf(rows)
        return total

    train, _ = Mixture(n_train=100_000).draw(Seed(0))
    p, q = density(train.rows, 0.0), density(train.rows, 0.5)
    target = (p - q) / (p + q)
    assert target[:100_000].mean() - target[100_000:].mean() == pytest.approx(0.092, abs=0.004)
    np.testing.assert_allclose(np.cov(train.x.T), np.cov(train.y.T), atol=0.025)


@pytest.mark.parametrize(("same", "classes"), [(False, range(3, 10)), (True, range(10))])
def test_digits_class_mix(same, classes):
    class_of = {image.tobytes(): digit for image, digit in zip(*digit_images(), strict=True)}
    train, _ = Digits(same=same).draw(Seed(0))
    x, y = ({class_of[key] for key in keys} for keys in distinct(train.x, train.y))
    assert (x, y) == (set(range(10)), set(classes))


def test_files_leave_a_population_only_if_asked(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(31))
    np.save(tmp_path / "y.npy", np.arange(31, 41))
    paths = {"x": str(tmp_path / "x.npy"), "y": str(tmp_path / "y.npy")}
    train, test = Files(**paths).draw(Seed(0))
    assert (train.n_x, train.n_y, test.n_x, test.n_y) == (15, 5, 16, 5)
    assert Files(**paths).population(Seed(0)) is None
    rest = Files(**paths, n_train=4, n_test=3).population(Seed(0))
    assert (rest.n_x, rest.n_y) == (24, 3)
    halves = Files(x=paths["x"], same=True).draw(Seed(0))
    assert len(torch.cat([part.rows for part in halves]).unique()) == 31


@given(arrays(float, (9, 2), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_scaling_is_finite_increasing_and_blind_to_order(rows):
    def standardise(values):
        return standardising(torch.tensor(values.copy()))(torch.tensor(values.copy())).numpy()

    scaled = standardise(rows)
    assert np.abs(scaled).max() <= 3
    assert (np.diff(np.take_along_axis(scaled, rows.argsort(0), 0), axis=0) >= 0).all()
    np.testing.assert_allclose(standardise(rows[::-1]), scaled[::-1], atol=1e-9)
