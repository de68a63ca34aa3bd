"""The processes of one job, whether started here, by ``torchrun`` or by SLURM."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from ntk2st.commands.config import Config, config_errors
from ntk2st.commands.progress import quiet_lightning
from ntk2st.commands.restart import sweep_folder
from ntk2st.commands.worker import Workers, environment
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
    workers = Workers(LostProcess(sweep_folder() or Path(config["output_dir"])))
    with environment(), quiet_lightning(), closing(workers):
        with config_errors("trainer"):
            sizes = {key: trainer[key] for key in ("devices", "num_nodes")}
            fabric = Fabric(accelerator=accelerator(trainer), **sizes)
        try:
            try:
                _launch(fabric, config, workers)
                yield Cluster(fabric.device, fabric.global_rank, fabric.world_size)
            finally:
                if distributed.is_initialized():
                    distributed.destroy_process_group()
                torch.set_num_threads(threads)
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or _LOST.search(str(error)):
                workers.wait()
                raise workers.failure() from None
            raise
        workers.wait()


def _launch(fabric: Any, config: Config, workers: Workers) -> None:
    """Start this node's other processes, unless ``torchrun`` or SLURM has, and join them.

    Lightning would start them by repeating the command, sweep and all. Where it finds
    ``LOCAL_RANK`` set, it takes them as started.
    """
    cluster = getattr(fabric.strategy, "cluster_environment", None)
    if cluster and not cluster.creates_processes_externally:
        os.environ.update(
            MASTER_ADDR=cluster.main_address,
            MASTER_PORT=str(cluster.main_port),
            NODE_RANK=str(cluster.node_rank()),
            LOCAL_RANK="0",
        )
        for local_rank in range(1, fabric.strategy.num_processes):
            workers.start(config, local_rank)
    try:
        fabric.launch()
    except ValueError as error:  # The launcher's process count is not the config's.
        raise InputError(f"bad trainer config: {error}") from None
    workers.connected = True
