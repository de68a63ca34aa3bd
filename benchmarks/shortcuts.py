"""What each special case gains over its general form. One that gains nothing should go."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
import torch

from ntk2st import power_study, two_sample_test
from ntk2st.data import Mixture
from ntk2st.methods import Auto, Sequential
from ntk2st.networks import PairedMLP
from ntk2st.networks.scoring import score

ROWS = np.random.default_rng(0).normal(size=(2, 1000, 20))
COLD = """
import time, numpy, torch, ntk2st
from ntk2st.methods import Split
start = time.process_time()
ntk2st.two_sample_test(*numpy.random.default_rng(0).normal(size=(2, 1000, 20)), method=Split({}))
print(time.process_time() - start)
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def gain(name: str, general: Callable[[], float], special: Callable[[], float]) -> None:
    ratios = [general() / special() for _ in range(3)]
    print(f"{name}: {np.median(ratios):.2f}x", flush=True)


def without(target: str, name: str, work: Callable[[], object]) -> None:
    def general() -> float:
        with mock.patch(target, lambda *_: False):
            return seconds(work)

    work()
    gain(name, general, partial(seconds, work))


def cold(options: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", COLD.format(options)]))


def main() -> None:
    torch.set_num_threads(1)
    network, rows = PairedMLP([20]), torch.randn(34_000, 20)
    network.plus[0].weight.data += 0.01  # Twins that are still equal take the general form.
    one_dnn = "ntk2st.networks.fused.is_available"
    without(
        one_dnn, "oneDNN, scoring 34,000 rows", lambda: [score(network, rows) for _ in range(50)]
    )
    without(
        one_dnn, "oneDNN, the fused parts of auto", lambda: two_sample_test(ROWS[0], ROWS[1] + 1)
    )
    study = partial(power_study, Mixture(), replicates=16, epochs=2)
    without("ntk2st.training.ensembles.is_shallow", "The closed-form step, in a study", study)
    null = partial(seconds, partial(two_sample_test, *ROWS))

    def by_autograd() -> float:
        with mock.patch.object(Auto, "_fast", False):
            return null()

    gain("The closed-form step and few bundles, in auto's trained part", by_autograd, null)
    stock = partial(torch.optim.Adam, fused=True)
    warm = [
        partial(seconds, partial(two_sample_test, *ROWS, method=method))
        for method in (Sequential(optimizer=stock, lr=0.01), Sequential())
    ]
    warm[0]()
    gain("Adam's function over its class", *warm)
    options = "optimizer=torch.optim.Adam, lr=0.01"
    gain("The same in a first call", partial(cold, options), partial(cold, ""))


if __name__ == "__main__":
    main()
