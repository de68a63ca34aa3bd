"""What a run does otherwise when its rows are streamed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ntk2st.analyses.run import Run
from ntk2st.commands.analyse import Analysis
from ntk2st.commands.cluster import Cluster
from ntk2st.data.folders import ImageFiles
from ntk2st.data.samples import Samples
from ntk2st.data.stream import Stream
from ntk2st.errors import InputError
from ntk2st.findings import Findings
from ntk2st.io.pixels import as_image, thumbnail
from ntk2st.io.typical import Named
from ntk2st.module import TwoSampleData
from ntk2st.networks.scoring import Scorer, as_input

_TYPICAL, _THUMBNAIL = 8, 128
_DEAR_WEIGHTS = 1 << 22
# The analyses whose formulas count on `Run.train` being what training saw, or `Run.test` all that
# was tested. The others estimate something of p and q, for which a random subset serves.
_NEED_ALL_ROWS = ("a_posteriori", "bounds", "crossings", "hessian", "one_step", "widths")


def streamed_scores(network: nn.Module, stream: Stream, cluster: Cluster) -> Tensor:
    """`Stream.score_blind` by all the processes, each on its network's device."""
    buffers = list(network.buffers())
    if cluster.size > 1:  # DDP leaves each process the running statistics of its own last batch.
        first = cluster.from_first(lambda: [each.cpu() for each in buffers])
        for buffer, value in zip(buffers, first, strict=True):
            buffer.data = value.to(buffer.device)
    scorer = Scorer(network)
    return stream.score_blind(
        lambda rows: scorer(as_input(network, rows)), cluster.rank, cluster.size, cluster.gather
    )


def typical_images(stream: Stream, scores: Tensor) -> list[list[Named]]:
    """The first sample's rows that score highest and the second's lowest, if they are images."""
    x, y = np.split(scores.numpy(), [stream.n_x])
    first, second = (each.argsort(kind="stable")[:_TYPICAL] for each in (-x, y))
    sides, pool = (stream.keys()[rows] for rows in (first, stream.n_x + second)), stream.pool
    if isinstance(pool, ImageFiles):
        return [
            [(pool.name(place), thumbnail(pool.path(place), _THUMBNAIL)) for place in keys[:, 0]]
            for keys in sides
        ]
    places, batches = zip(*((keys[:, 0], stream.read(keys)) for keys in sides), strict=True)
    if batches[0].ndim != 4 or batches[0].shape[1] not in (1, 3):
        return []
    values = [each.double().numpy() for each in batches]
    # A transform may have normalised them.
    low, high = min(0, *(each.min() for each in values)), max(1, *(each.max() for each in values))
    return [
        [
            (pool.name(place), as_image((row - low) / (high - low), _THUMBNAIL))
            for place, row in zip(own, rows, strict=True)
        ]
        for own, rows in zip(places, values, strict=True)
    ]


def measuring_advice(network: nn.Module, data: TwoSampleData, trained: int) -> list[str]:
    """Advice if a large network is measured on far more rows than the ``trained`` in between."""
    logged = sum(len(part) for part in (data.train, data.test, data.population) if part)
    if sum(map(torch.numel, network.parameters())) < _DEAR_WEIGHTS or logged <= 2 * trained:
        return []
    return [
        f"the curves score {logged:,} rows for every {trained:,} that are trained on, and will "
        "take most of the time; raise trainer.log_every_n_steps, or lower data.n_logged"
    ]


def on_subsets(analyses: dict[str, Analysis], train: Samples, test: Samples) -> dict[str, Analysis]:
    """The analyses, of which those that the rows in memory would mislead give their reason."""
    if not (train.stream and test.stream):
        return analyses
    sizes = [size for part in (train.stream, test.stream) for size in (part.n_x, part.n_y)]
    if len(train) + len(test) < sum(sizes):
        reason = (
            "it needs all the training and test rows in memory, where a streamed run keeps only "
            f"data.n_logged a side; this one would need data.n_logged={max(sizes)}"
        )
    elif not train.stream.read(train.stream.keys(epoch=1)).equal(train.rows):
        reason = "it needs fixed training rows, and the Datasets augment them anew in each epoch"
    else:
        return analyses

    def refuse(run: Run) -> Findings:
        raise InputError(reason)

    return {name: refuse if _needs_all_rows(each) else each for name, each in analyses.items()}


def _needs_all_rows(analysis: Callable[..., Any]) -> bool:
    function = analysis.func if isinstance(analysis, partial) else analysis
    package, _, module = function.__module__.rpartition(".")
    return package == "ntk2st.analyses" and module in _NEED_ALL_ROWS
