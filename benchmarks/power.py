"""A whole power study against one plain PyTorch loop for each test, on the same threads."""

import argparse
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from ntk2st import power_study
from ntk2st.data import Mixture
from ntk2st.seeding import Seed

EPOCHS, PERMUTATIONS = 14, 100


def plain_loop(width: int, replicate: int) -> list[float]:
    """The paper's protocol as one would first write it, though with vectorised permutations."""
    train, test = Mixture().draw(Seed(0, replicate))
    network = nn.Sequential(nn.Linear(20, width), nn.ReLU(), nn.Linear(width, 1))
    with torch.no_grad():
        network[0].weight.copy_((torch.randn(width // 2, 20) * (2 / width) ** 0.5).repeat(2, 1))
        network[2].weight.copy_(
            torch.tensor([1.0, -1.0]).repeat_interleave(width // 2) / width**0.5
        )
        network[0].bias.zero_(), network[2].bias.zero_()
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    loader = DataLoader(TensorDataset(train.rows, train.labels.float()[:, None]), 50, shuffle=True)
    generator, contrast, pvalues = np.random.default_rng(replicate), test.labels.numpy(), []
    for epoch in range(EPOCHS + 1):
        for rows, labels in loader if epoch else ():
            optimizer.zero_grad()
            nn.functional.mse_loss(network(rows), labels).backward()
            optimizer.step()
        scores = network(test.rows).detach().numpy()[:, 0]
        null = generator.permuted(np.tile(contrast, (PERMUTATIONS, 1)), axis=1) @ scores
        pvalues.append((1 + (null >= contrast @ scores).sum()) / (1 + PERMUTATIONS))
    return pvalues


def seconds(function, *arguments, **options) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[12, 30, 120, 1200])
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    matrix = torch.randn(2048, 2048, device=arguments.device)
    peak = 2 * 2048**3 / min(seconds(lambda: (matrix @ matrix).sum().item()) for _ in range(8))
    print(f"{torch.get_num_threads()} threads; large matrix products: {peak / 1e9:.0f} GFLOP/s")
    power_study(Mixture(), replicates=2, epochs=1, device=arguments.device)  # Loads the libraries.
    for width in arguments.widths:
        replicates = 256 if width < 500 else 40
        before = seconds(plain_loop, width, 0)
        options = {"grid": {"width": [width]}, "replicates": replicates, "device": arguments.device}
        ours = seconds(power_study, Mixture(), **options) / replicates
        loop = (before + seconds(plain_loop, width, 1)) / 2
        # Each training row meets the 22·width weights twice, and each test row once.
        flops = 2 * 22 * width * EPOCHS * (2 * 12_000 + 2_000)
        print(
            f"width {width:5}: loop {loop:5.2f} s, study {1e3 * ours:6.1f} ms a test, "
            f"{loop / ours:5.1f}x, {flops / ours / peak:.0%} of the matrix rate",
            flush=True,
        )


if __name__ == "__main__":
    main()
