"""Two processes against one, with one thread each: a power study, and a wide network's training."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

JOBS = {
    "study": "power power.widths=[120] power.replicates=600",
    "training": (
        "train model.width=8192 batch_size=6000 optimizer.lr=0.01 trainer.max_epochs=100 "
        "callbacks=none theory=none"
    ),
}


def seconds(job: str, devices: int) -> float:
    common = ["logger=none", "trainer.accelerator=cpu", f"trainer.devices={devices}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "ntk2st", *job.split(), *common]
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    for name in parser.parse_args().jobs:
        one, two = (seconds(JOBS[name], devices) for devices in (1, 2))
        print(
            f"{name}: {one:.1f} s against {two:.1f} s, start-up included: {one / two:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
