"""`empirical_ntk` against the Jacobian contraction of PyTorch's NTK tutorial, in paired rounds."""

import argparse
import resource
import statistics
import time

import torch
from torch import nn
from torch.func import functional_call, jacrev, vmap

from ntk2st import empirical_ntk
from ntk2st.data import Mixture
from ntk2st.networks import PairedMLP, lenet5
from ntk2st.ntk import NTKOperator
from ntk2st.seeding import Seed


class Unknown(nn.Module):
    """A class of the user's own, whose kernel the engine verifies with a second pass."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.body(rows)


def jacobian(network: nn.Module, rows: torch.Tensor) -> list[torch.Tensor]:
    def f(values, row):
        return functional_call(network, values, (row[None],)).sum()

    parameters = {name: value.detach() for name, value in network.named_parameters()}
    return [block.flatten(1) for block in vmap(jacrev(f), (None, 0))(parameters, rows).values()]


def tutorial(network: nn.Module, rows: torch.Tensor) -> torch.Tensor:
    """The tutorial's method: the Jacobian at each of the two arguments, then their contraction."""
    pairs = zip(jacobian(network, rows), jacobian(network, rows), strict=True)
    return sum(first @ second.T for first, second in pairs)


def one_jacobian(network: nn.Module, rows: torch.Tensor) -> torch.Tensor:
    """A tougher peer, which knows that the two arguments are the same rows."""
    return sum(block @ block.T for block in jacobian(network, rows))


def seconds(function, *arguments, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function(*arguments)
    return (time.perf_counter() - start) / repeats


def compare(name: str, network: nn.Module, rows: torch.Tensor, repeats: int) -> None:
    expected = one_jacobian(network, rows)
    assert (empirical_ntk(network, rows) - expected).norm() < 1e-4 * expected.norm()
    methods = (empirical_ntk, tutorial, one_jacobian)
    rounds = [[seconds(each, network, rows, repeats=repeats) for each in methods] for _ in range(5)]
    ours = 1e3 * statistics.median(times[0] for times in rounds)
    ratios = [statistics.median(times[peer] / times[0] for times in rounds) for peer in (1, 2)]
    print(
        f"{name:40} {ours:6.2f} ms, {ratios[0]:5.1f}x the tutorial, {ratios[1]:5.1f}x one Jacobian"
    )


def lanczos() -> None:
    train, _ = Mixture(n_train=25_000).draw(Seed(0))
    start = time.perf_counter()
    values, _ = NTKOperator(PairedMLP([20]).double(), train.rows, train.measure).eigenpairs(50)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    elapsed = time.perf_counter() - start
    print(f"top {len(values)} eigenvalues at {len(train):,} rows: {elapsed:.1f} s, {peak:.2f} GB")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    lanczos()  # First, so that the peak memory is its own.
    wide = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 1))
    narrow = nn.Sequential(nn.Linear(20, 120), nn.Tanh(), nn.Linear(120, 1))
    for name, network, rows, repeats in [
        ("20→120, 256 rows", PairedMLP([20]), torch.randn(256, 20), 50),
        ("20→120 with tanh", narrow, torch.randn(256, 20), 50),
        ("784→512→1, 512 rows", wide, torch.randn(512, 784), 1),
        ("LeNet-5, 256 rows", lenet5([1, 32, 32], False), torch.rand(256, 1, 32, 32), 1),
    ]:
        compare(name, network, rows, repeats)
        compare(f"{name}, in a user's class", Unknown(network), rows, repeats)


if __name__ == "__main__":
    main()
