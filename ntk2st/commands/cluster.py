"""The processes of one job, whether started here, by ``torchrun`` or by SLURM."""

import json
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import torch
import torch.distributed as distributed
from filelock import FileLock

from ntk2st.commands.config import Config, config_errors
from ntk2st.commands.progress import quiet_lightning
from ntk2st.commands.restart import sweep_folder
from ntk2st.commands.worker import JOB_VARIABLE
from ntk2st.errors import InputError, LostProcess, check_choice, check_integer

T = TypeVar("T")

# With half-precision weights there would be no full-precision statistic or kernel.
_DTYPES = {
    **dict.fromkeys(("32-true", 32, "32", "bf16-mixed", "16-mixed"), torch.float32),
    **dict.fromkeys(("64-true", 64, "64"), torch.float64),
}
_LAUNCHER_VARIABLES = ("GROUP_RANK", "NODE_RANK", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE")
_LOST = re.compile(r"gloo|Connection (closed|reset)|Broken pipe|NCCL", re.IGNORECASE)


@dataclass(frozen=True)
class Cluster:
    """This process's place among those of the job. Every process must make the same calls."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def from_first(self, action: Callable[[], T]) -> T:
        """Do something on the first process alone, and give all its result or its refusal."""
        if self.size == 1:
            return action()
        message: list[Any] = [None, None]
        if self.is_first:
            try:
                message[0] = action()
            except (InputError, OSError) as error:
                message[1] = error
        distributed.broadcast_object_list(message)
        if message[1] is not None:
            raise message[1]
        return message[0]

    def gather(self, items: list[T]) -> list[T]:
        """All the processes' items, on each of them."""
        if self.size == 1:
            return items
        lists: list[Any] = [None] * self.size
        distributed.all_gather_object(lists, items)
        return [item for each in lists for item in each]


def weight_dtype(trainer: Config) -> torch.dtype:
    """The dtype of the weights at ``trainer.precision``."""
    check_choice("trainer.precision", trainer["precision"], _DTYPES)
    return _DTYPES[trainer["precision"]]


def accelerator(trainer: Config) -> str:
    """The kind of device; ``auto`` is CUDA, else MPS, which lacks float64, else the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and weight_dtype(trainer) != torch.float64,
        "cpu": True,
    }
    asked = str(trainer["accelerator"])
    for kind in {"auto": list(present), "gpu": ["cuda", "mps"]}.get(asked, [asked]):
        if present.get(kind):
            return kind
    raise InputError(f"trainer.accelerator={asked} is not available here at this precision")


@contextmanager
def joined(config: Config) -> Iterator[Cluster]:
    """Start or join the processes that ``trainer.devices`` and ``trainer.num_nodes`` ask for."""
    trainer = config["trainer"]
    check_integer("trainer.num_nodes", trainer["num_nodes"], 1)
    if (trainer["devices"], trainer["num_nodes"]) == (1, 1):
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1":
            raise InputError("set trainer.devices and trainer.num_nodes to torchrun's numbers")
        yield Cluster(torch.device(accelerator(trainer)))
        return

    if trainer["num_nodes"] > 1 and not any(name in os.environ for name in _LAUNCHER_VARIABLES):
        raise InputError("trainer.num_nodes above 1 needs torchrun or srun to start each node")

    from lightning_fabric import Fabric

    threads = torch.get_num_threads()
    # The launcher leaves its ranks in the environment, where a sweep's next job would find them.
    with mock.patch.dict(os.environ), quiet_lightning(), _lifeline() as lifeline, _told(config):
        with config_errors("trainer"):
            sizes = {key: trainer[key] for key in ("devices", "num_nodes")}
            fabric = Fabric(accelerator=accelerator(trainer), **sizes)
        try:
            _launch(fabric, config, lifeline)
            yield Cluster(fabric.device, fabric.global_rank, fabric.world_size)
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or _LOST.search(str(error)):
                raise LostProcess from None
            raise
        finally:
            _leave(getattr(fabric.strategy.launcher, "procs", []))
            torch.set_num_threads(threads)


@contextmanager
def _lifeline() -> Iterator[str]:
    """A file that is locked while this process lives, for those that it starts to watch."""
    descriptor, name = tempfile.mkstemp(prefix="ntk2st-", suffix=".lock")
    os.close(descriptor)
    try:
        with FileLock(name):
            yield name
    finally:
        with suppress(OSError):
            Path(name).unlink()


@contextmanager
def _told(config: Config) -> Iterator[None]:
    """If Lightning notices a death first, it logs a line and kills the job. Give it our line."""
    lost = LostProcess(sweep_folder() or Path(config["output_dir"]))
    logger = logging.getLogger("lightning_fabric.strategies.launchers.subprocess_script")

    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = f"ntk2st: {lost}", ()
        return True

    logger.setLevel(logging.INFO)
    logger.addFilter(reword)
    try:
        yield
    finally:
        logger.removeFilter(reword)


def _launch(fabric: Any, config: Config, lifeline: str) -> None:
    """Lightning starts further processes by repeating the command; have it repeat the worker's.

    They then get this one job's resolved config, and do not replay a sweep or its timestamps.
    """
    os.environ[JOB_VARIABLE] = json.dumps({"config": config, "lifeline": lifeline})
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    with (
        mock.patch.object(sys, "argv", ["ntk2st"]),
        mock.patch("__main__.__spec__", find_spec("ntk2st.commands.worker"), create=True),
        mock.patch("hydra.core.hydra_config.HydraConfig.initialized", lambda: False),
    ):
        try:
            fabric.launch()
        except ValueError as error:  # The launcher's process count is not the config's.
            raise InputError(f"bad trainer config: {error}") from None


def _leave(children: list[subprocess.Popen[bytes]]) -> None:
    """End the processes that this one started. Whatever they had to save is saved by now."""
    while children:
        # Taken off the list that Lightning watches, since it answers a death by killing this one.
        child = children.pop()
        child.kill()
        child.wait()
    if distributed.is_initialized():
        distributed.destroy_process_group()
