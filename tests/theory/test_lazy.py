import math
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parameters_to_vector

from ntk2st.networks.bodies import cnn, fully_connected, resnet
from ntk2st.networks.classics import shallow_softplus
from ntk2st.theory import lazy
from ntk2st.theory.constants import gradient_norm, hessian_norm
from tests import oracles


class Square(nn.Module):
    """f = x·θ², on which the linearisation lemma is an equality."""

    def __init__(self, value):
        super().__init__()
        self.theta = nn.Parameter(torch.tensor([value], dtype=torch.float64))

    def forward(self, rows):
        return rows * self.theta**2


def test_lemmas_on_a_parabola_are_as_worked_by_hand():
    initial, moved, rows = Square(1.0), Square(1.5), torch.tensor([[1.0], [3.0]])
    constants = lazy.smoothness(initial, moved, rows)
    assert constants == pytest.approx((9, 6, 0.5))
    assert lazy.kernel_change_bound(initial, moved, rows, constants) == pytest.approx((45, 54))
    assert lazy.linearisation_bound(initial, moved, rows, constants) == pytest.approx((0.75, 0.75))


@pytest.mark.parametrize("body", [fully_connected, resnet, cnn])
def test_pointwise_lemmas_hold_and_measure_what_autograd_does(body):
    initial, rows = body((4,), width=8, depth=2).double(), torch.randn(3, 4).double()
    moved = deepcopy(initial)
    for part in moved.parameters():
        part.detach().add_(0.03 * torch.randn_like(part))
    step = parameters_to_vector(moved.parameters()) - parameters_to_vector(initial.parameters())
    change = oracles.ntk(moved, rows) - oracles.ntk(initial, rows)
    error = moved(rows).flatten() - oracles.jacobian(initial, rows) @ step

    constants = lazy.smoothness(initial, moved, rows)

    assert constants.radius == pytest.approx(step.norm().item())
    for lemma, expected in [(lazy.kernel_change_bound, change), (lazy.linearisation_bound, error)]:
        measured, bound = lemma(initial, moved, rows, constants)
        assert measured == pytest.approx(expected.abs().max().item())
        assert measured <= bound


def test_hessian_falls_like_the_root_of_the_width_and_the_gradient_stays():
    widths, rows = [32, 64, 128, 256], torch.randn(2, 4)
    networks = [shallow_softplus((4,), width).double() for width in widths]
    for norm, slope in [(hessian_norm, -0.5), (gradient_norm, 0)]:
        norms = [norm(network, rows) for network in networks]
        assert lazy.scaling_exponent(widths, norms) == pytest.approx(slope, abs=0.15)


@given(st.floats(-3, 3), st.floats(0.01, 100))
def test_exponent_of_a_power_law(power, factor):
    values = [factor * size**power for size in (2, 7, 50)]
    assert lazy.scaling_exponent((2, 7, 50), values) == pytest.approx(power, abs=1e-9)


def test_no_exponent_for_a_norm_of_zero():
    assert math.isnan(lazy.scaling_exponent([1, 2], [0.0, 1.0]))


@pytest.mark.parametrize(
    ("body", "inputs", "edge", "bound"),
    [(fully_connected, 4, 2, 3), (cnn, 4, 2, 3), (fully_connected, 800, 3, 5)],
)
def test_weight_norm_is_at_the_edge_of_the_random_spectrum(body, inputs, edge, bound):
    # A Gaussian matrix of r rows and c columns has a norm close to √r + √c.
    result = lazy.weight_norm_bound(body((inputs,), width=400, depth=2))
    assert result == (pytest.approx(edge, rel=0.05), pytest.approx(bound))


def test_travel_of_a_constant_fitted_to_a_constant():
    # Under gradient flow on ½(θ − 3)², θ = 3(1 − exp(−t)), which nears the bound at t = 1.26.
    time, residuals = 1.26, torch.full((4,), -3.0)
    result = lazy.travel_bound(Square(0.0), Square(-3 * math.expm1(-time)), residuals, time)
    assert result.measured / result.bound == pytest.approx(0.9025, abs=1e-3)


def test_rademacher_average_is_the_mean_over_all_signs():
    jacobian = torch.randn(6, 3).double()
    signs = torch.tensor(list(product([-1.0, 1.0], repeat=6))).double()
    # The best parameters within 2R = 3 point along the signed mean of the gradients.
    exact = 3 * (signs @ jacobian / 6).norm(dim=1).mean().item()

    by_trace, by_gradient = lazy.rademacher_bounds(
        jacobian @ jacobian.T, 1.5, np.random.default_rng(0), draws=50_000
    )

    assert by_trace == (pytest.approx(exact, rel=0.01), pytest.approx(jacobian.norm().item() / 2))
    assert by_gradient.bound == pytest.approx(3 * jacobian.norm(dim=1).max().item() / 6**0.5)
    assert by_trace.measured < by_trace.bound < by_gradient.bound
