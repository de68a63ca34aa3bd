"""Two processes against one, with one thread each: a power study, and a wide network's training."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

# Each job, the key that sets its length, and that length.
JOBS = {
    "study": ("power power.widths=[120]", "power.replicates", 1000),
    "training": (
        "train model.width=8192 batch_size=6000 optimizer.lr=0.01 callbacks=none theory=none "
        "trainer.max_epochs=-1",
        "trainer.max_steps",
        200,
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
        job, key, length = JOBS[name]
        whole, least = (
            [seconds(f"{job} {key}={n}", devices) for devices in (1, 2)] for n in (length, 2)
        )
        print(
            f"{name}: {whole[0]:.1f} s against {whole[1]:.1f} s, {whole[0] / whole[1]:.2f}x; "
            f"without the start-up of {least[0]:.1f} s and {least[1]:.1f} s, "
            f"{(whole[0] - least[0]) / (whole[1] - least[1]):.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
