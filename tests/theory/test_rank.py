import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ntk2st import stats
from ntk2st.errors import InputError
from ntk2st.networks import fully_connected
from ntk2st.theory.rank import (
    covering_dimension,
    effective_rank,
    fisher_spectrum,
    log_covering_bounds,
    to_bm,
    to_kcc,
)
from tests import oracles

positive = st.floats(1e-3, 1e3)
spectra = st.lists(positive | st.just(0.0), min_size=1, max_size=20)


def test_units_convert_between_the_two_operators_and_losses():
    rows = torch.randn(10, 3).double()
    jacobian = oracles.jacobian(fully_connected((3,), width=8), rows)
    gram, labels, mass = jacobian @ jacobian.T, stats.labels(5, 5), stats.measure(5, 5)
    kcc_eigenvalues = torch.linalg.eigvalsh(gram * mass).flip(0)
    # The speed of the outputs from zero, under each paper's loss.
    kcc_speed, bm_speed = gram @ (mass * labels), gram @ labels / 10

    assert_close(to_bm(kcc_eigenvalues, "eigenvalue"), fisher_spectrum(gram))
    assert_close(to_kcc(fisher_spectrum(gram), "eigenvalue"), kcc_eigenvalues)
    assert_close(to_bm(0.3, "time") * bm_speed, 0.3 * kcc_speed)
    assert_close(to_bm(mass @ rows[:, 0] ** 2, "squared_norm"), rows[:, 0].square().mean())


def test_spectrum_is_that_of_the_fisher_matrix_and_then_zero():
    jacobian = torch.randn(12, 4).double()
    spectrum = fisher_spectrum(jacobian @ jacobian.T)
    assert_close(spectrum[:4], torch.linalg.eigvalsh(jacobian.T @ jacobian / 12).flip(0))
    assert not spectrum[4:].any()


@given(spectra, positive, positive)
def test_effective_rank_falls_and_obeys_the_trace(eigenvalues, epsilon, more):
    rank = effective_rank(eigenvalues, epsilon)
    assert rank == sum(value > epsilon for value in eigenvalues)
    assert effective_rank(eigenvalues, epsilon + more) <= rank <= sum(eigenvalues) / epsilon


def test_covering_bounds_match_the_reference_value():
    eigenvalues = [9.0, 1.0, 0.2, 0.04, 0.01]
    bounds = log_covering_bounds(eigenvalues, radius=2.0, epsilon=0.5, gamma=0.25)
    assert bounds == pytest.approx((4.4527764158107335, 14.392403014962735), rel=1e-9)
    assert covering_dimension(eigenvalues, 2.0, 0.5) == 4


@given(spectra, positive, positive, st.integers(-8, 8))
def test_only_the_ratio_of_radius_to_scale_matters(eigenvalues, radius, epsilon, power):
    scaled = log_covering_bounds(eigenvalues, radius * 2.0**power, epsilon * 2.0**power)
    assert scaled == log_covering_bounds(eigenvalues, radius, epsilon)


@given(st.floats(0.8, 1e4))
def test_bounds_hold_the_covering_number_of_an_interval(half_length):
    lower, upper = log_covering_bounds([half_length**2], 1.0, 1.0)
    assert lower - 1e-12 <= math.log(math.ceil(half_length)) <= upper


def test_a_class_inside_one_ball_needs_no_more():
    assert log_covering_bounds(np.array([0.74, 0.1]) ** 2, 1.0, 1.0) == (0, 0)


@pytest.mark.parametrize(
    "bad",
    [{"gamma": 0.5}, {"radius": 0}, {"epsilon": math.nan}, {"eigenvalues": [-1.0]}],
    ids=lambda bad: next(iter(bad)),
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        log_covering_bounds(**({"eigenvalues": [1.0], "radius": 1.0, "epsilon": 1.0} | bad))
