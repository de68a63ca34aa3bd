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


def contraction(network: nn.Module, rows: torch.Tensor) -> torch.Tensor:
    """The tutorial's method, but taking the Jacobian once where it takes it for each argument."""
    parameters = {name: value.detach() for name, value in network.named_parameters()}

    def f(values, row):
        return functional_call(network, values, (row[None],)).sum()

    jacobian = vmap(jacrev(f), (None, 0))(parameters, rows)
    return sum(block.flatten(1) @ block.flatten(1).T for block in jacobian.values())


def seconds(function, *arguments, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function(*arguments)
    return (time.perf_counter() - start) / repeats


def compare(name: str, network: nn.Module, rows: torch.Tensor, repeats: int) -> None:
    expected = contraction(network, rows)
    assert (empirical_ntk(network, rows) - expected).norm() < 1e-4 * expected.norm()
    rounds = [
        [seconds(each, network, rows, repeats=repeats) for each in (contraction, empirical_ntk)]
        for _ in range(7)
    ]
    slow, fast = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"{name:42} {slow:8.2f} ms {fast:7.2f} ms {ratio:6.1f}x", flush=True)


def lanczos() -> None:
    train, _ = Mixture(n_train=25_000).draw(Seed(0))
    start = time.perf_counter()
    values, _ = NTKOperator(PairedMLP([20]).double(), train.rows, train.measure).eigenpairs(50)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"top 50 of 50,000 rows, {values[0]:.3g} to {values[-1]:.3g}: {time.perf_counter() - start:.1f} s, {peak:.2f} GB"
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    lanczos()  # First, so that the peak memory is its own.
    wide = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 1))
    for name, network, rows, repeats in [
        ("20→120, 256 rows", PairedMLP([20]), torch.randn(256, 20), 50),
        ("784→512→1, 512 rows", wide, torch.randn(512, 784), 1),
        ("LeNet-5, 256 rows", lenet5([1, 32, 32], False), torch.rand(256, 1, 32, 32), 1),
    ]:
        compare(name, network, rows, repeats)
        compare(f"{name}, in a user's class", Unknown(network), rows, repeats)


if __name__ == "__main__":
    main()
