"""Wall time and peak memory of an ntk2st command, from its start: command.py train seed=1."""

import resource
import subprocess
import sys
import tempfile
import time


def timed(arguments: list[str], quiet: bool = False) -> str:
    """The peak is that of any child so far, so call this once in a process."""
    command = [sys.executable, "-m", "ntk2st", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=quiet)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # Linux counts in kB.
    return f"{seconds:.1f} s, {peak:.2f} GB in the largest process"


if __name__ == "__main__":
    print(timed(sys.argv[1:]))
