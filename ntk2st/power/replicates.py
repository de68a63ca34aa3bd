"""Train and test a chunk of replicates. Replicate i is the single run with ``replicate=i``."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from threading import Event
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ntk2st.data.samples import Samples
from ntk2st.networks.scoring import blind_order, score
from ntk2st.power.fleets import make_fleet
from ntk2st.protocol import Protocol
from ntk2st.seeding import Seed
from ntk2st.training import DIVERGED_LOSS, Batch, batch_rows, epoch_order

NULL_DRAWS = 4  # Kept from each permutation null, to draw the pooled one.


class Outcomes(NamedTuple):
    """Each replicate's test at each epoch, ``(replicates, epochs)``; NaN once it has diverged.

    Attributes:
        statistic: T_test.
        pvalue: Its p-value.
        null: A few draws of the permutation null, along a third axis.
    """

    statistic: np.ndarray
    pvalue: np.ndarray
    null: np.ndarray

    @classmethod
    def blank(cls, replicates: int, epochs: int) -> "Outcomes":
        shapes = [(replicates, epochs)] * 2 + [(replicates, epochs, NULL_DRAWS)]
        return cls(*(np.full(shape, math.nan) for shape in shapes))

    def put(self, where: object, statistic: object, pvalue: object, null: np.ndarray) -> None:
        """Record a test. A null with too few draws is repeated."""
        values = (statistic, pvalue, null.take(range(NULL_DRAWS), axis=-1, mode="wrap"))
        for array, value in zip(self, values, strict=True):
            array[where] = value  # type: ignore[call-overload]


@dataclass(frozen=True)
class Hardware:
    """Where and in what precision to train."""

    device: torch.device
    dtype: torch.dtype


class Stopped(Exception):
    """The study is being shut down."""


def run_replicates(
    protocol: Protocol, seeds: Sequence[Seed], epochs: Sequence[float], on: Hardware, stop: Event
) -> Outcomes:
    """Test each replicate after each of the ascending ``epochs``, which may be fractions."""
    outcomes = Outcomes.blank(len(seeds), len(epochs))
    draws = [protocol.source.draw(seed) for seed in seeds]
    alike: dict[tuple[int, ...], list[int]] = {}
    for index, (train, test) in enumerate(draws):
        alike.setdefault((train.n_x, train.n_y, test.n_x, test.n_y), []).append(index)
    for group in alike.values():
        trains, tests = zip(*(draws[index] for index in group), strict=True)
        scores, sound = _train(
            protocol, [seeds[index] for index in group], trains, tests, epochs, on, stop
        )
        for index, own, fine in zip(group, scores, sound, strict=True):
            if fine.any():
                found = protocol.test(
                    own[fine], tests[0].n_x, seeds[index].generator("permutations")
                )
                outcomes.put((index, fine.numpy()), *(part.numpy() for part in found))
    return outcomes


def _train(
    protocol: Protocol,
    seeds: Sequence[Seed],
    trains: Sequence[Samples],
    tests: Sequence[Samples],
    epochs: Sequence[float],
    on: Hardware,
    stop: Event,
) -> tuple[Tensor, Tensor]:
    """The test scores ``(replicates, epochs, n)``, and whether training was still sound then."""

    def placed(rows: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(rows)).to(on.dtype).to(on.device)

    networks = [protocol.network(trains[0], seed).to(on.device, on.dtype) for seed in seeds]
    blind = [blind_order(test.rows) for test in tests]
    # Padded with repeats, since replicates may differ in how many distinct rows they have.
    distinct = placed([
        test.rows[first[torch.arange(len(test)) % len(first)]]
        for test, (first, _) in zip(tests, blind, strict=True)
    ])  # fmt: skip
    places = torch.stack([inverse for _, inverse in blind])
    fleet = make_fleet(networks, protocol, seeds, distinct[0, 0])
    size = batch_rows(protocol.batch_size, trains[0])
    batches = enumerate(
        _batches(fleet.encode(placed([each.rows for each in trains])), trains[0], size, seeds)
    )
    encoded = fleet.encode(distinct)

    worst, done, scores, sound = distinct.new_zeros(len(seeds)), 0, [], []
    for epoch in epochs:
        until = round(epoch * math.ceil(len(trains[0]) / size))
        for step, batch in islice(batches, until - done):
            if stop.is_set():
                raise Stopped
            worst = torch.maximum(worst, fleet.step(batch, step))
        done = until
        if done:  # In pieces as large as a batch, which is what the chunk was sized for.
            current = torch.cat(
                [fleet.scores(part) for part in encoded.split(max(size, 100), 1)], 1
            )
        else:  # By the networks themselves, whose first output is exactly zero.
            current = torch.stack([score(*pair) for pair in zip(networks, distinct, strict=True)])
        worst = torch.maximum(worst, current.square().mean(1))
        scores.append(current.cpu().gather(1, places))
        sound.append((worst < DIVERGED_LOSS).cpu())
    return torch.stack(scores, 1), torch.stack(sound, 1)


def _batches(rows: Tensor, like: Samples, size: int, seeds: Sequence[Seed]) -> Iterator[Batch]:
    """Every replicate's batches, as `ntk2st.training.Batches` gives them, without end."""
    replicates, n = rows.shape[:2]
    flat, offsets = rows.flatten(0, 1), n * torch.arange(replicates, device=rows.device)[:, None]
    labels, balance = (part.to(rows.dtype).to(rows.device) for part in (like.labels, like.balance))
    for epoch in count():
        order = torch.stack([epoch_order(n, epoch, seed) for seed in seeds]).to(rows.device)
        parts = (order + offsets, labels.take(order), balance.take(order))
        for index, targets, weights in zip(*(part.split(size, 1) for part in parts), strict=True):
            chosen = flat.index_select(0, index.flatten())
            yield Batch(chosen.view(replicates, -1, *rows.shape[2:]), targets, weights)
