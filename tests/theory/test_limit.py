import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ntk2st.errors import InputError
from ntk2st.networks.classics import shallow_softplus
from ntk2st.ntk import empirical_ntk
from ntk2st.theory.lazy import scaling_exponent
from ntk2st.theory.limit import average_kernel, softplus_limit, squared_kernel_distance
from tests import oracles


def test_closed_form_is_the_kernel_of_a_very_wide_network():
    rows = torch.randn(4, 3).double()
    wide = oracles.ntk(shallow_softplus((3,), 400_000, zero_output=False), rows)
    assert_close(softplus_limit(rows), wide, rtol=0.02, atol=0.01)


def test_closed_form_of_a_row_with_itself_is_a_single_integral():
    from scipy.integrate import quad
    from scipy.stats import norm

    def integrand(value):
        u = torch.tensor(value, dtype=torch.float64)
        return (F.softplus(u) ** 2 + 6 * u.sigmoid() ** 2).item() * norm.pdf(value, scale=6**0.5)

    kernel = softplus_limit(torch.tensor([[1.0, 2.0], [1.0, 2.0]]))
    assert kernel.flatten().tolist() == pytest.approx([1 + quad(integrand, -40, 40)[0]] * 4)


@pytest.mark.slow
def test_squared_distance_to_the_limit_falls_like_one_over_the_width():
    rows, widths = torch.randn(12, 3).double(), [32, 256, 2048]
    limit = softplus_limit(rows)

    def mean_distance(width):
        kernels = (empirical_ntk(shallow_softplus((3,), width), rows) for _ in range(100))
        return sum(squared_kernel_distance(kernel, limit) for kernel in kernels) / 100

    slope = scaling_exponent(widths, [mean_distance(width) for width in widths])
    assert slope == pytest.approx(-1, abs=0.12)


def test_average_kernel_is_the_mean_of_the_kernels():
    networks = [shallow_softplus((3,), 6).double() for _ in range(3)]
    x1, x2 = torch.randn(4, 3), torch.randn(2, 3)
    expected = sum(oracles.ntk(network, x1, x2) for network in networks) / 3
    assert_close(average_kernel(iter(networks), x1, x2), expected)
    with pytest.raises(InputError, match="empty"):
        average_kernel([], x1)


def test_distance_is_over_independent_pairs():
    # For K = x·x′ and standard rows, E[K²] is the dimension; the diagonal would add 50 to it.
    rows = torch.randn(200, 100).double()
    distance = squared_kernel_distance(rows @ rows.T, torch.zeros(200, 200))
    assert distance == pytest.approx(100, rel=0.1)
