"""A power study from Python."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import pandas as pd
import torch
from torch import nn

from ntk2st.data.samples import Source
from ntk2st.errors import InputError, check_integer
from ntk2st.networks import PairedMLP
from ntk2st.networks.isolation import isolated
from ntk2st.power.grid import as_list, cells
from ntk2st.power.replicates import Hardware
from ntk2st.power.study import Study
from ntk2st.power.table import merge, power_table
from ntk2st.protocol import Protocol
from ntk2st.stats import STUDY_PERMUTATIONS, PermutationTest, usual_permutations
from ntk2st.training import PLAIN_SGD, BatchSize


@isolated()
def power_study(
    source: Source,
    *,
    grid: Mapping[str, Sequence[float]] | None = None,
    replicates: int = 1000,
    epochs: int | Sequence[float] = 14,
    model: Callable[..., nn.Module] = PairedMLP,
    optimizer: Callable[..., torch.optim.Optimizer] = PLAIN_SGD,
    batch_size: BatchSize = "auto",
    method: str = "split",
    level: bool = False,
    alpha: float = 0.05,
    n_permutations: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float32,
    memory_budget: float | None = None,
) -> pd.DataFrame:
    """Measure how often the test rejects, over many draws of data and weights.

    The defaults are the protocol of Khurana, Cheng and Cloninger. Nothing is printed or written,
    but for a warning if a cell's test has too few rows or permutations to ever reject.

    Args:
        source: The problem, such as `ntk2st.data.Mixture`.
        grid: Values for any of ``width`` or ``ratio`` (width over training rows), ``depth``,
            ``size`` (rows in each sample, training and test together), ``dim``, ``effect``, ``lr``.
        replicates: Tests in each cell.
        epochs: Test after each epoch up to this one, or at these epochs, which may be fractions.
        model: Makes a network from ``shape``, that of one row, and the grid's width and depth.
        optimizer: Makes an optimiser from parameters and the grid's ``lr``.
        batch_size: None for full batches; ``"auto"`` is 50, or more for very unequal samples.
        method: ``"split"`` trains ``model``. Any other method of `ntk2st.two_sample_test` runs
            with its own defaults, and gives one row a cell.
        level: Also measure the rejection rate with both samples from the first distribution.
        alpha: The level of each test.
        n_permutations: Relabellings in each test: 100, or more if those cannot reach alpha.
        seed: Fixes everything.
        device: Where to train.
        dtype: ``torch.float32`` or ``torch.float64``.
        memory_budget: Bytes to work in; by default 1 GB, or half a GPU's free memory.

    Returns:
        The columns ``width``, ``epoch``, ``replicates``, ``power``, its 95% interval ``low`` and
        ``high``, the count ``diverged``, and one for each other axis.

    Example:
        >>> from ntk2st.data import Mean
        >>> problem = Mean(effect=2, n_train=50, n_test=50)
        >>> power_study(problem, replicates=10, epochs=2).power.tolist()
        [0.0, 1.0, 1.0]
    """
    if not hasattr(source, "draw") or isinstance(source, type):
        raise TypeError(f"source must be a problem such as ntk2st.data.Mixture(), got {source!r}")
    if n_permutations is None:
        n_permutations = usual_permutations(STUDY_PERMUTATIONS, alpha)
    protocol = Protocol(
        source, model, optimizer, batch_size, PermutationTest(alpha, n_permutations)
    )
    default = getattr(inspect.signature(model).parameters.get("width"), "default", None)
    study = make_study(
        protocol,
        grid or {},
        epochs,
        default if isinstance(default, int) else None,
        replicates=replicates,
        seed=seed,
        level=level,
        method=method,
        hardware=Hardware(torch.device(device), dtype),
        memory_budget=memory_budget,
    )
    for warning in study.warnings:
        warnings.warn(warning, stacklevel=3)
    with closing(study.run(study.jobs())) as finished:
        results = merge(finished)
    return power_table([cell.values for cell in study.cells], study.epochs, alpha, results)


def make_study(
    protocol: Protocol, grid: Mapping[str, Any], epochs: Any, width: int | None, **options: Any
) -> Study:
    """The study of a grid; ``width`` is the model's own, for the table if the grid has none."""
    varied = {axis for axis, values in grid.items() if values is not None}
    if options["method"] != "split":
        if unused := varied & {"width", "ratio", "depth", "lr"}:
            raise InputError(
                f"method {options['method']!r} has its own network, so no {min(unused)} to vary"
            )
        return Study(cells(protocol, grid), [math.nan], **options)
    if not isinstance(epochs, Iterable):
        check_integer("epochs", epochs, 0, 100_000)
        epochs = range(epochs + 1)
    chosen = cells(protocol, grid if varied & {"width", "ratio"} else {**grid, "width": width})
    return Study(chosen, sorted(as_list("epoch", epochs)), **options)
