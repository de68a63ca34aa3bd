import numpy as np
import pytest
from scipy.stats import chisquare

from ntk2st.data import Blob, FourModes, Perturbed, Scale
from ntk2st.seeding import Seed
from tests.helpers import QUIET, metrics


def draw(kind, **options):
    train, _ = kind(n_train=200_000, **options).draw(Seed(0))
    return train.x.numpy(), train.y.numpy()


def test_blob_has_the_covariances_of_the_published_code():
    x, y = draw(Blob)
    for rows, centre, covariance in [
        (x, (0, 0), 0.0),
        (y, (0, 0), -0.02),
        (y, (1, 0), -0.026),
        (y, (2, 2), 0.026),
    ]:
        factor = np.linalg.cholesky([[0.03, covariance], [covariance, 0.03]])
        mode = rows[(np.abs(rows - centre) < 0.5).all(1)]
        np.testing.assert_allclose(np.cov(mode.T), factor.T @ factor, rtol=0.13, atol=0.0015)


def test_scale_and_four_modes():
    assert draw(Scale)[1].std(0) == pytest.approx([1.3] + [1] * 9, abs=0.01)
    y = draw(FourModes)[1]
    spreads = [
        y[(np.sign(y) == signs).all(1)].std(0).mean()
        for signs in [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    ]
    assert spreads == pytest.approx([1.3, 1, 1, 1], abs=0.015)


def test_perturbed_has_the_stated_density():
    def bump(t):
        inside = [(t > -1) & (t < -0.5), (t > -0.5) & (t < 0)]
        return np.piecewise(
            t,
            inside,
            [
                lambda t: np.exp(-1 / (1 - (4 * t + 3) ** 2)),
                lambda t: -np.exp(-1 / (1 - (4 * t + 1) ** 2)),
            ],
        )

    signs, grid = (1, -1, -1, -1), (np.arange(240) + 0.5) / 240
    waves = np.stack([bump(2 * grid - 1), bump(2 * grid - 2)])
    density = 1 + 0.4 * np.e**2 * waves.T @ np.reshape(signs, (2, 2)) @ waves
    expected = density.reshape(12, 20, 12, 20).mean((1, 3)) / 144 * 200_000
    counts = np.histogram2d(*draw(Perturbed, signs=signs)[1].T, 12, [[0, 1], [0, 1]])[0]
    assert chisquare(counts.ravel(), expected.ravel()).pvalue > 0.001
    assert len({Perturbed().instance(Seed(0, index)).signs for index in range(9)}) > 1


@pytest.mark.parametrize(
    "name", ["blob", "hdgm", "mean", "scale", "digits_no_zero", "four_modes", "perturbed"]
)
@pytest.mark.usefixtures("undrawn")
def test_each_problem_trains_with_the_default_network(name, train):
    folder = train(f"data={name}", "callbacks=statistics", "trainer.max_steps=12", base=QUIET)
    assert metrics(folder).loss.max() < 10
