import math
from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from ntk2st.errors import DivergenceError
from ntk2st.networks.bodies import fully_connected, linear
from ntk2st.theory import deviations
from ntk2st.theory.deviations import Labelled, Trajectory, damped_deviations, regress
from ntk2st.theory.lazy import Smoothness, smoothness
from tests import oracles


@pytest.fixture
def everything():
    """The finite set on which ρ is uniform."""
    rows = torch.randn(24, 2).double()
    return Labelled(rows, torch.tanh(rows[:, 0] * rows[:, 1] + rows[:, 0]))


@pytest.fixture
def some(everything):
    return Labelled(*(part[:8] for part in everything))


@pytest.fixture
def network():
    return fully_connected((2,), width=16).double()


def test_regression_is_gradient_descent_and_records_the_moving_kernel(network, some, everything):
    twin = deepcopy(network)
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.2)
    for _ in range(5):
        optimizer.zero_grad()
        ((twin(some.rows).flatten() - some.targets).square().mean() / 2).backward()
        optimizer.step()
    residuals = twin(everything.rows).detach().flatten() - everything.targets

    trajectory = regress(network, some, everything, 0.2, 5)

    assert trajectory.times[-1] == pytest.approx(1.0)
    assert_close(trajectory.residuals[-1], residuals)
    assert_close(network(some.rows), twin(some.rows))
    pull = oracles.ntk(twin, everything.rows, some.rows) @ residuals[:8] / 8
    assert_close(trajectory.pulls[-1], pull)


def test_a_regression_that_blows_up_says_so(network, some, everything):
    with pytest.raises(DivergenceError):
        regress(network, some, everything, 100.0, 50)


@pytest.mark.parametrize("own_kernel", [True, False])
@pytest.mark.slow
def test_identity_holds_up_to_the_step_and_so_do_both_bounds(network, some, everything, own_kernel):
    maker = network if own_kernel else fully_connected((2,), width=16)
    kernel, errors = oracles.ntk(maker, everything.rows), []
    for steps in (50, 200):
        trajectory = regress(deepcopy(network), some, everything, 3 / steps, steps)
        damped = damped_deviations(trajectory, kernel)
        errors.append((damped.deviation - damped.integral()).norm(dim=1).max().item())
    ideal = torch.matrix_exp(-3 * kernel / 24) @ -everything.targets
    deviation = (trajectory.residuals[-1] - ideal).square().mean().sqrt()
    slack = errors[1] + 1e-12

    assert_close(damped.projected()[-1, -1], deviation)
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)
    assert errors[1] < 0.02 * deviation
    assert (damped.projected() <= damped.bounds() + slack).all()
    assert (damped.bounds() <= (damped.speed() * damped.times)[:, None] + 1e-12).all()


def test_a_fixed_kernel_on_the_whole_set_decays_at_its_eigenvalues(everything):
    network = linear((2,)).double()
    kernel = oracles.ntk(network, everything.rows)
    damped = damped_deviations(regress(network, everything, everything, 0.01, 200), kernel)
    expected = torch.linalg.eigvalsh(kernel / 24).flip(0)[:3]
    assert_close(damped.decay_rates()[:3], expected, rtol=0.02, atol=0)
    assert damped.speed()[-1] < 1e-12


def test_a_steady_push_on_one_mode_meets_the_bound_and_sets_epsilon():
    # r′ = −2r + 0.3 from r = 1, against the kernel whose one eigenvalue is 2.
    times = torch.linspace(0, 3, 31).double()
    residuals = (0.15 + 0.85 * torch.exp(-2 * times))[:, None]
    trajectory = Trajectory(times, residuals, residuals, 2 * residuals - 0.3)
    damped = damped_deviations(trajectory, torch.tensor([[2.0]]).double())

    assert_close(damped.integral(), damped.deviation)
    assert_close(damped.projected(), damped.bounds())
    assert damped.smallest_epsilon(1.0, 0.0) == pytest.approx(0.09)
    assert damped.smallest_epsilon(0.5, 0.04) == pytest.approx(0.05)
    assert damped.smallest_epsilon(1.0, 1.0) == 0


def test_the_two_parts_vanish_with_their_causes_and_cover_the_speed(network, some, everything):
    def parts(network, train):
        initial = deepcopy(network)
        kernel = oracles.ntk(initial, everything.rows)
        cross = kernel[:, : len(train.rows)]
        trajectory = regress(network, train, everything, 0.1, 20)
        constants = smoothness(initial, network, train.rows[:3], points=2)
        moved = deviations.kernel_deviation(trajectory, cross, constants, 1.0, 0.0)
        sampled = deviations.sampling_deviation(trajectory, kernel, cross, constants, 0.1, 10.0)
        speed = damped_deviations(trajectory, kernel).speed()[-1].item()
        return moved.measured, sampled.measured, speed

    moved, sampled, speed = parts(linear((2,)).double(), some)
    assert (moved, sampled) == pytest.approx((0, speed))
    moved, sampled, speed = parts(deepcopy(network), everything)
    assert (moved, sampled) == pytest.approx((speed, 0))
    moved, sampled, speed = parts(network, some)
    assert 0 < abs(moved - sampled) <= speed + 1e-12 <= moved + sampled + 2e-12


def test_operator_bounds_are_as_worked_by_hand():
    zeros = torch.zeros(2, 16).double()
    trajectory, kernel = Trajectory(zeros[:, 0], zeros, zeros, zeros), 5 * torch.eye(16).double()
    constants = Smoothness(gradient=2.0, hessian=0.5, radius=3.0)
    moved = deviations.kernel_deviation(trajectory, kernel, constants, 0.5, 16.0)
    sampled = deviations.sampling_deviation(trajectory, kernel, kernel, constants, 0.25, 4.0)
    # Φ = 108 + 9.
    assert moved.bound**2 == pytest.approx(0.5 * (16 + 108 + 4))
    assert sampled.bound == pytest.approx(3 + 5 * (math.sqrt(20.25 + 234) + math.sqrt(234.25)))
