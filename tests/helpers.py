"""Reading what a run leaves behind, and starting real processes."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch

from tests.harness import warm

ROOT = Path(__file__).parent.parent
QUIET = ("logger=none", "theory=none", "trainer.accelerator=cpu")
# Two epochs of five steps, the last batch of each a short one.
SMALL = (
    *QUIET,
    *("data.n_train=110", "data.n_test=40", "data.n_population=40"),
    *("model.width=16", "trainer.max_epochs=2"),
)


def metrics(folder):
    return pd.read_csv(folder / "metrics.csv", dtype=str).astype(float).astype({"step": int})


def result(folder):
    return json.loads((folder / "result.json").read_text("utf-8"))


def last_checkpoint(folder):
    return torch.load(max((folder / "checkpoints").glob("*.ckpt")), weights_only=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(*arguments, cwd=ROOT, executable=sys.executable, **options):
    """Run a new interpreter. With Lightning that takes seconds, so prefer `warm_python`."""
    command = [executable, *map(str, arguments)]
    options |= {"capture_output": True, "encoding": "utf-8", "stdin": subprocess.DEVNULL}
    return subprocess.run(command, cwd=cwd, timeout=300, **options)


def warm_python(*arguments, **options):
    """Run a process that has imported the libraries already, though not ntk2st."""
    return python(*arguments, executable=warm.executable(), **options)


def wandb_records(folder):
    """Each offline run under a folder, as its records by kind."""
    runs = []
    for path in sorted(folder.glob("wandb/offline-run-*/run-*.wandb")):
        records, shown = {}, warm_python("-m", "wandb", "leet", "inspect", "--json", path)
        for line in shown.stdout.splitlines():
            record = json.loads(line)
            records.setdefault(record["type"], []).append(record.get(record["type"]))
        runs.append(records)
    return runs
