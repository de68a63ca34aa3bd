import pytest
import torch

from ntk2st.networks import cnn, fully_connected, linear, resnet
from tests import oracles

BODIES = pytest.mark.parametrize("make", [fully_connected, cnn, resnet])
ROWS = torch.randn(12, 4, generator=torch.Generator().manual_seed(0)).double()
LABELS = ROWS[:, 0].sign()


def made(make, **options):
    torch.manual_seed(0)
    return make([4], **{"depth": 2} | options).double()


def train(network, lr=0.02, steps=3):
    for _ in range(steps):
        network.zero_grad()
        (network(ROWS).flatten() - LABELS).square().mean().backward()
        with torch.no_grad():
            for parameter in network.parameters():
                parameter -= lr * parameter.grad


def coordinates(network):
    """The output of each hidden layer of the first half."""
    found, values = [], ROWS
    for layer in network.plus:
        values = layer(values)
        if any(isinstance(part, torch.nn.Tanh) for part in layer.modules()):
            found.append(values.detach())
    return found


def movement(make, **options):
    """How far each layer's typical unit, the kernel and the output move in a few steps."""
    network = made(make, **options)
    features, kernel = coordinates(network), oracles.ntk(network, ROWS[:4])
    train(network, lr=0.05, steps=10)
    moved = [(a - b).std() for a, b in zip(coordinates(network), features, strict=True)]
    drift = (oracles.ntk(network, ROWS[:4]) - kernel).norm() / kernel.norm()
    return torch.stack([*moved, drift, network(ROWS).detach().std()])


@BODIES
def test_features_move_as_far_at_any_width_only_under_mup(make):
    mup, ntk = (
        torch.stack([movement(make, width=width, parametrisation=kind) for width in (32, 512)])
        for kind in ("mup", "ntk")
    )
    features, drift, output = slice(-2), -2, -1
    assert (mup[1] / mup[0])[features].tolist() == pytest.approx([1] * (mup.shape[1] - 2), abs=0.5)
    assert (ntk[1] / ntk[0])[features].max() < 0.4  # In the limit, 1/√16.
    assert mup[:, drift].min() > 0.01
    assert ntk[1, drift] < min(0.001, ntk[0, drift] / 4)
    assert mup[1, output] == pytest.approx(ntk[1, output].item(), rel=0.1)


def test_mup_is_yang_and_hus_with_its_own_learning_rate_for_each_layer():
    """Tensor Programs V, table 3: plain layers, and rates of n, 1 and 1/n for SGD."""
    n, network = 16, made(fully_connected, width=16, parametrisation="mup", zero_output=False)
    first, b1, second, b2, last, b3 = (each.detach() for each in network.parameters())
    weights = [first * n**0.5 / 2, b1 * n**0.5, second, b2 * n**0.5, last / n**0.5, b3]
    assert [weights[i].std().item() for i in (0, 2, 4)] == pytest.approx([0.5, 1 / 4, 1 / n], 0.4)

    def plain(w1, b1, w2, b2, w3, b3):
        return (((ROWS @ w1.T + b1).tanh() @ w2.T + b2).tanh() @ w3.T + b3).flatten()

    for _ in range(3):
        weights = [each.detach().requires_grad_() for each in weights]
        slopes = torch.autograd.grad((plain(*weights) - LABELS).square().mean(), weights)
        rates = [n / 4, n, 1, n, 1 / n, 1]
        weights = [w - 0.02 * r * g for w, r, g in zip(weights, rates, slopes, strict=True)]
    train(network)
    torch.testing.assert_close(network(ROWS).flatten(), plain(*weights))


@BODIES
@pytest.mark.parametrize("kind", ["ntk", "standard", "mup"])
def test_the_output_scale_keeps_the_first_kernel_and_the_names(make, kind):
    usual, scaled = (made(make, width=8, parametrisation=kind, output_scale=a) for a in (1, 8))
    assert list(usual.state_dict()) == list(scaled.state_dict())
    assert scaled(ROWS).eq(0).all()
    torch.testing.assert_close(
        oracles.ntk(scaled, ROWS), oracles.ntk(usual, ROWS), rtol=1e-5, atol=1e-5
    )


@BODIES
def test_an_output_scale_is_a_scaled_output_trained_at_a_smaller_rate(make):
    usual, scaled = made(make, width=8), made(make, width=8, output_scale=0.25)
    usual.register_forward_hook(lambda module, rows, output: 0.25 * output)
    train(usual, lr=0.02 / 0.25**2), train(scaled)
    torch.testing.assert_close(scaled(ROWS), usual(ROWS))


@pytest.mark.parametrize("scale", [0, -1, float("nan"), "large", True])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match=r"model\.output_scale"):
        fully_connected([4], output_scale=scale)


def test_a_linear_model_has_no_features_to_learn():
    with pytest.raises(ValueError, match="'ntk', 'standard', got 'mup'"):
        linear([4], "mup")
