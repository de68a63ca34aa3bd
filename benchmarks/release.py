"""This checkout beside another, such as the last release: the same jobs in turn, and their ratio.

    git worktree add ../released COMMIT && python benchmarks/release.py ../released

The default run is timed by the clock, on all cores. The rest count CPU time on one thread, which
other work disturbs less. `field` compares the power of `auto` on the same samples instead.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent.resolve()
PYTHON = """
import time, numpy as np, torch, ntk2st
from ntk2st import data, networks
{setup}
work = lambda: {work}
{warm_up}
start = time.process_time()
for _ in range({count}): work()
print(time.process_time() - start)
"""
FIELD = """
import json, numpy as np, ntk2st
from problems import FIELD
def pvalue(problem, seed):
    return ntk2st.two_sample_test(*problem(np.random.default_rng(seed)), seed=seed).pvalue
seeds = range({count})
print(json.dumps({{name: [pvalue(p, s) for s in seeds] for name, (p, _) in FIELD.items()}}))
"""


def call(setup: str, work: str, count: int = 1) -> list[str]:
    warm_up = "work()" if count > 1 else "ntk2st.two_sample_test, ntk2st.power_study"
    return ["-c", PYTHON.format(setup=setup, work=work, count=count, warm_up=warm_up)]


def auto(rows: int) -> list[str]:
    return call(
        f"x = np.random.default_rng(0).normal(size=(2, {rows}, 20))", "ntk2st.two_sample_test(*x)"
    )


def labels(columns: int) -> list[str]:
    cells = f"np.random.default_rng(0).integers(100, size=(2, 500, {columns})).astype(str)"
    setup = f"import pandas as pd; x = [pd.DataFrame(np.char.add('k', each)) for each in {cells}]"
    return call(setup, "ntk2st.two_sample_test(*x)")


def kernel(network: str, shape: str, count: int) -> list[str]:
    setup = f"net, x = networks.{network}, torch.randn({shape})"
    return call(setup, "ntk2st.empirical_ntk(net, x)", count)


def study(width: int, replicates: int) -> list[str]:
    options = f"grid={{'width': [{width}]}}, replicates={replicates}"
    return call("import torch._dynamo", f"ntk2st.power_study(data.Mixture(), {options})")


COMMAND = ["-m", "ntk2st"]
JOBS = {
    "train": [*COMMAND, "train"],
    "auto-1000": auto(1000),
    "auto-10000": auto(10_000),
    "auto-labels": labels(200),
    "test-1000": [*COMMAND, "test", "x1000.csv", "y1000.csv", "--json"],
    "test-100000": [*COMMAND, "test", "x100000.csv", "y100000.csv", "--json"],
    "study-12": study(12, 64),
    "study-120": study(120, 32),
    "kernel-paper": kernel("PairedMLP([20])", "256, 20", 1500),
    "kernel-wide": kernel("fully_connected([784], 512, zero_output=False)", "512, 784", 60),
    "kernel-lenet": kernel("lenet5([1, 28, 28], zero_output=False)", "256, 1, 28, 28", 15),
    "spectrum": [*COMMAND, "spectrum", "logger=none", "spectrum.runs=2"],
}


def run(checkout: Path, arguments: list[str], folder: str, threads: bool = False) -> str:
    environment = os.environ | {
        "PYTHONPATH": f"{checkout}{os.pathsep}{HERE}",
        "WANDB_MODE": "offline",
    }
    environment.pop("OMP_NUM_THREADS", None)
    environment |= {} if threads else {"OMP_NUM_THREADS": "1"}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=environment, text=True
    )


def seconds(checkout: Path, job: str, folder: str) -> float:
    def clock() -> float:
        return (
            time.perf_counter()
            if job == "train"
            else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        )

    start = clock()
    printed = run(checkout, JOBS[job], folder, threads=job == "train")
    return float(printed) if JOBS[job][0] == "-c" else clock() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "field"], default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = options.other.resolve(), HERE.parent
    with tempfile.TemporaryDirectory() as folder:
        for job in options.jobs:
            if job == "field":
                code = FIELD.format(count=options.rounds)
                theirs, ours = (
                    pd.DataFrame(json.loads(run(each, ["-c", code], folder))) for each in checkouts
                )
                power = [(each <= 0.05).mean(axis=None) for each in (theirs, ours)]
                print(f"field: power {power[0]:.3f} there, {power[1]:.3f} here; ", end="")
                print(f"{(theirs == ours).sum().sum()} of {ours.size} p-values are equal")
                continue
            for name in [each for each in JOBS[job] if each.endswith(".csv")]:
                rows = np.random.default_rng(ord(name[0])).normal(size=(int(name[1:-4]), 20))
                pd.DataFrame(rows.round(6)).add_prefix("c").to_csv(Path(folder, name), index=False)
            times = [
                [seconds(each, job, folder) for each in checkouts] for _ in range(options.rounds)
            ]
            theirs, ours = np.min(times, axis=0)
            print(
                f"{job}: {theirs:.2f} s there, {ours:.2f} s here, {theirs / ours:.2f}x", flush=True
            )


if __name__ == "__main__":
    main()
