"""How often `two_sample_test`, with its defaults, rejects a true null at level 0.05."""

import argparse

import numpy as np
import torch
from scipy.stats import binomtest

import ntk2st
from ntk2st.data import Digits, Mixture
from ntk2st.seeding import Seed


def digits(seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    samples, _ = Digits(same=True, n_train=200).draw(Seed(seed))
    return samples.x, samples.y


def mixture(seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    samples, _ = Mixture(same=True, n_train=200).draw(Seed(seed))
    return samples.x, samples.y


def unequal(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(seed).standard_cauchy((75, 5))
    return rows[:60], rows[60:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=500)
    count = parser.parse_args().tests
    torch.set_num_threads(1)
    for null in (digits, mixture, unequal):
        alarms = sum(ntk2st.two_sample_test(*null(seed), seed=seed).reject for seed in range(count))
        low, high = binomtest(alarms, count).proportion_ci()
        print(
            f"{null.__name__:8} {alarms} of {count}, 95% interval {low:.3f} to {high:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
