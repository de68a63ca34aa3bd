"""A study's finished chunks on disk, one file each, so that a killed study loses only the rest."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ntk2st.power.replicates import Outcomes
from ntk2st.power.study import Job
from ntk2st.result import FORMAT_VERSION, check_version
from ntk2st.storage import reading, replacing

_NAME = re.compile(r"cell(\d+)-(null|alternative)-(\d+)-(\d+)\.npz")


def save_chunk(folder: Path, job: Job, outcomes: Outcomes) -> None:
    """Write the outcomes of one job."""
    hypothesis = "null" if job.null else "alternative"
    (folder / "replicates").mkdir(exist_ok=True)
    path = folder / "replicates" / f"cell{job.cell}-{hypothesis}-{job.start}-{job.stop}.npz"
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **outcomes._asdict())


def saved_chunks(folder: Path) -> Iterator[tuple[Job, Outcomes]]:
    """Every job that the folder holds."""
    for path in sorted(folder.glob("replicates/*.npz")):
        if found := _NAME.fullmatch(path.name):
            with reading(path), np.load(path) as stored:
                check_version("study result", int(stored["format_version"]))
                outcomes = Outcomes(*(stored[name] for name in Outcomes._fields))
            yield Job(int(found[1]), found[2] == "null", int(found[3]), int(found[4])), outcomes
