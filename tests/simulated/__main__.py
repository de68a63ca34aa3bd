"""``python -m tests.simulated cuda -- ARGS`` is ``python ARGS`` on a simulated GPU."""

import argparse
import os
import sys

from tests.simulated import KINDS, environment

parser = argparse.ArgumentParser(prog="python -m tests.simulated", description=__doc__)
parser.add_argument("kind", choices=KINDS)
parser.add_argument("--counts", metavar="FOLDER", help="where each process leaves its counts")
parser.add_argument("arguments", nargs="+", metavar="ARGS", help="such as -m ntk2st train")
given = parser.parse_args()
os.execve(sys.executable, [sys.executable, *given.arguments], environment(given.kind, given.counts))
