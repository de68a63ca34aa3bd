"""Wall time and peak memory of an ntk2st command, from its start: command.py train seed=1."""

import resource
import subprocess
import sys
import tempfile
import time


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "ntk2st", *sys.argv[1:]], cwd=folder, check=True)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # Linux counts in kB.
    print(f"{seconds:.1f} s, peak {peak:.2f} GB in the largest process")


if __name__ == "__main__":
    main()
