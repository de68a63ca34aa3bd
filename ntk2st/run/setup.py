"""From a config to the parts of one test, and to the folder that will hold it."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import nn

from ntk2st.errors import InputError, check_between, check_choice
from ntk2st.folder import RunFolder
from ntk2st.protocol import Protocol
from ntk2st.run.cluster import weight_dtype
from ntk2st.run.config import Config, blaming, build, factory
from ntk2st.run.restart import earlier_folders, note_fresh_start, sweep_folder
from ntk2st.run.resuming import first_change
from ntk2st.run.tracking import Tracker
from ntk2st.stats import LOSSES, STUDY_PERMUTATIONS, PermutationTest, usual_permutations


def make_protocol(config: Config) -> Protocol:
    """The data, network, optimiser and permutation test that a config describes."""
    weight_dtype(config["trainer"])
    with blaming("test"):
        if config["test"]["n_permutations"] is None:
            config["test"]["n_permutations"] = _default_permutations(config)
        test = PermutationTest(**config["test"])
    with blaming("optimizer"):
        check_between("optimizer.lr", config["optimizer"]["lr"], 0, 1e30)
        optimizer = factory(config["optimizer"])
        optimizer([nn.Parameter(torch.zeros(1))])  # A bad option fails now, not in training.
    model = partial(build, config, "model")
    check_choice("loss", config["loss"], LOSSES)
    check_choice("kernel", config["kernel"], ("trained", "frozen"))
    loss, frozen = LOSSES[config["loss"]], config["kernel"] == "frozen"
    return Protocol(
        build(config, "data"), model, optimizer, config["batch_size"], test, loss, frozen
    )


def _default_permutations(config: Config) -> int:
    folder = RunFolder(Path(config["output_dir"]))
    if config["resume"] and folder.used:
        return int(folder.read_config()["test"]["n_permutations"])
    usual = STUDY_PERMUTATIONS if config["command"] == "power" else PermutationTest.n_permutations
    return usual_permutations(usual, config["test"]["alpha"])


def fingerprint(protocol: Protocol) -> Config:
    """To store under ``found``, so that a job is not resumed on files that have changed."""
    return {"data_checksum": getattr(protocol.source, "checksum", None)}


def open_folder(config: Config) -> RunFolder:
    """The job's folder, if it is free or holds this same job to resume. Nothing is written."""
    check_choice("resume", config["resume"], (True, False))
    folder = RunFolder(Path(config["output_dir"]))
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"output_dir {folder.path} is a file, not a folder")
    if not folder.used:
        # A sweep speaks for its jobs, of which some may not have begun.
        if config["resume"] and sweep_folder() is None:
            note_fresh_start(folder.path, "run", _unfinished_like(config))
        return folder
    if not config["resume"]:
        raise InputError(
            f"{folder.path} already holds a run; choose another output_dir, or add resume=true"
        )
    if change := first_change(folder.read_config(), config):
        raise InputError(f"cannot resume {folder.path}: it was started with {change}")
    return folder


def _unfinished_like(config: Config) -> Path | None:
    """The newest folder under ``outputs`` in which this job could be resumed."""
    for path in earlier_folders("config.yaml"):
        if not ((path / "result.json").exists() and RunFolder(path).report.exists()):
            with suppress(InputError, OSError):
                return open_folder(config | {"output_dir": str(path)}).path
    return None


def make_tracker(config: Config) -> Tracker:
    """The W&B run that ``config`` asks for, not yet started."""
    with blaming("logger"):
        return Tracker(**config["logger"])
