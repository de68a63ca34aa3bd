"""A simulated GPU, for testing device code on a machine that has none; see `device`.

``python -m tests.simulated cuda -- -m ntk2st train trainer.devices=2`` runs Python with those
arguments on it. From a test, pass ``env=environment("cuda")`` to a subprocess. Every Python process
that descends from that one is simulated too.
"""

import json
import os
from collections import Counter
from pathlib import Path

KINDS = ("cuda", "mps")
KIND_VARIABLE, COUNTS_VARIABLE = "SIMULATED_DEVICE", "SIMULATED_COUNTS"


def environment(kind, counts=None):
    """The variables of a simulated process. It leaves its counts in the folder ``counts``."""
    here = Path(__file__).resolve().parent
    path = [here / "startup", here.parent.parent, os.environ.get("PYTHONPATH")]
    own = {KIND_VARIABLE: kind, "PYTHONPATH": os.pathsep.join(map(str, filter(None, path)))}
    return os.environ | own | ({COUNTS_VARIABLE: str(counts)} if counts else {})


def read_counts(folder):
    """The `device.Device.counts` of each process that has ended, by its rank."""
    ranks = {}
    for path in Path(folder).glob("*.json"):
        rank = int(path.name.partition("-")[0])
        ranks.setdefault(rank, Counter()).update(json.loads(path.read_text("utf-8")))
    return ranks
