"""``ntk2st power``: a power study, saved as it goes."""

import math
import time
from contextlib import closing

import pandas as pd
import torch

from ntk2st.errors import InputError, InterruptedRun, check_between, check_choice
from ntk2st.folder import RunFolder
from ntk2st.power.api import make_study
from ntk2st.power.grid import AXES
from ntk2st.power.replicates import Hardware
from ntk2st.power.store import save_chunk, saved_chunks
from ntk2st.power.study import Job, Study
from ntk2st.report import write_report
from ntk2st.report.power import read_study, summary_tables
from ntk2st.run.config import Config
from ntk2st.run.progress import progress_bar
from ntk2st.run.setup import make_protocol, make_tracker, open_folder
from ntk2st.run.signals import on_stop_signal
from ntk2st.storage import write_text

_PRECISIONS = {"32-true": torch.float32, "64-true": torch.float64}
_TABLE_SECONDS = 10


def main(config: Config) -> None:
    """Run the replicates that the folder lacks, and summarise them all."""
    study, tracker = _study(config), make_tracker(config)
    # Stored with the settings, so that the report needs neither the data nor the model.
    config["found"] = {
        "cells": [cell.values for cell in study.cells],
        "epochs": None if study.method != "split" else list(study.epochs),
    }
    folder = open_folder(config)
    jobs = study.jobs(done=[job for job, _ in saved_chunks(folder.path)])
    if jobs or not folder.report.exists():
        if not (config["resume"] and folder.used):
            folder.claim(config)
        folder.report.unlink(missing_ok=True)
        with tracker.running(folder.path, config):
            _work(study, jobs, folder)
            table = _write_table(folder)
            tracker.table("power", table.to_dict("list"))
            tracker.show(write_report(folder.path))
    for part in summary_tables(read_study(folder)):
        print(part.to_string(index=False, float_format="{:.4g}".format, na_rep="-"), end="\n\n")
    print(f"folder  {folder.path}")


def _work(study: Study, jobs: list[Job], folder: RunFolder) -> None:
    total = study.replicates * len(study.parts)
    done, written = total - sum(job.stop - job.start for job in jobs), -math.inf

    def stop(number: int, frame: object) -> None:
        raise InterruptedRun(number, f"with {done:,} of {total:,} tests saved")

    with (
        progress_bar(total, "test", initial=done) as bar,
        on_stop_signal(stop),
        closing(study.run(jobs)) as finished,
    ):
        for job, outcomes in finished:
            save_chunk(folder.path, job, outcomes)
            done += job.stop - job.start
            bar.update(job.stop - job.start)
            if time.monotonic() - written > _TABLE_SECONDS:
                _write_table(folder)
                written = time.monotonic()


def _write_table(folder: RunFolder) -> pd.DataFrame:
    table = read_study(folder).table
    if len(table):
        write_text(folder.path / "power.csv", table.to_csv(index=False))
    return table


def _study(config: Config) -> Study:
    options, trainer = config["power"], config["trainer"]
    check_between("power.target", options["target"], 0, 1)
    if options["epsilon"] is not None:
        check_between("power.epsilon", options["epsilon"], 0)
    for key, unset in [("max_steps", -1), ("max_time", None), ("gradient_clip_val", None)]:
        if trainer[key] != unset:
            raise InputError(f"a study does not take trainer.{key}; power.epochs says when to test")
    return make_study(
        make_protocol(config),
        {axis: options[f"{axis}s"] for axis in AXES},
        trainer["max_epochs"] if options["epochs"] is None else options["epochs"],
        config["model"].get("width"),
        seed=config["seed"],
        hardware=_hardware(trainer),
        **{
            key: options[key] for key in ("replicates", "level", "method", "memory_budget", "chunk")
        },
    )


def _hardware(trainer: Config) -> Hardware:
    precision = {"32": "32-true", "64": "64-true"}.get(
        str(trainer["precision"]), trainer["precision"]
    )
    check_choice("a study's trainer.precision", precision, _PRECISIONS)
    dtype = _PRECISIONS[precision]
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and dtype != torch.float64,
        "cpu": True,
    }
    wanted = {"auto": list(present), "gpu": ["cuda", "mps"]}.get(
        trainer["accelerator"], [trainer["accelerator"]]
    )
    usable = [kind for kind in wanted if present.get(kind)]
    if not usable:
        raise InputError(f"trainer.accelerator={trainer['accelerator']} is not available here")
    return Hardware(torch.device(usable[0]), dtype)
