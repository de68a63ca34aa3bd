"""Both samples as one scaled matrix, in an order that does not tell the label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ntk2st.data.encoding import Encoding, canonical_order
from ntk2st.data.samples import Samples
from ntk2st.data.scaling import standardising
from ntk2st.errors import InputError
from ntk2st.seeding import Seed
from ntk2st.tables.limits import MIN_ROWS
from ntk2st.tables.table import Table

_SPAN = 6.0  # In standard deviations: about the range of a Gaussian sample.


@dataclass(frozen=True, eq=False)
class Pooled:
    """The rows that a test works on.

    They are shuffled before anything is computed from them. Under the null their labels are then
    a uniform draw given all else, so a statistic may take its landmarks from the first rows, or
    round one row differently from the next, and stay exact.

    Attributes:
        rows: Scaled features ``(n, ...)``, in float32.
        first: Whether each row is of the first sample.
        groups: Each row's group, numbered from 0 at random. Without groups, each row is one.
        origins: Each row's position in the table.
        columns: The table's column behind each feature; empty for pixels and embeddings.
    """

    rows: Tensor
    first: np.ndarray
    groups: np.ndarray
    origins: np.ndarray
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: Table, seed: Seed) -> Self:
        """Shuffle, encode and scale."""
        generator = seed.generator("order")
        origins = generator.permutation(len(table.frame))
        groups = np.arange(len(origins))
        if table.groups is not None:
            # Numbered afresh: the reader's numbers may follow the order of the files.
            _, starts, groups = np.unique(table.groups[origins], True, True)
            groups = generator.permutation(len(starts))[starts.argsort().argsort()][groups]
        if table.features is None:
            rows, columns = _scaled_by_column(table, origins)
        else:
            rows, columns = _scaled_together(table.features[origins]), ()
        pooled = cls(rows, origins < table.n_x, groups, origins, columns)
        _check_groups(pooled.sides)
        return pooled

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def sides(self) -> np.ndarray:
        """For each group, 1 if it is in the first sample, −1 if in the second, and 0 if in both."""
        count = self.groups.max() + 1
        x, y = (np.bincount(self.groups[rows], minlength=count) > 0 for rows in self.masks)
        return x.astype(int) - y

    @property
    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the first sample, and those of the second."""
        return self.first, ~self.first

    @property
    def smaller(self) -> int:
        """The number of groups in the sample that has fewer."""
        return int(min((self.sides >= 0).sum(), (self.sides <= 0).sum()))

    def samples(self) -> Samples:
        """The first sample above the second, to train on."""
        return Samples.of(*(self.rows[rows] for rows in self.masks))

    def take(self, rows: np.ndarray) -> Self:
        """The rows under a mask, in their order."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(
            self,
            rows=self.rows[rows],
            first=self.first[rows],
            groups=groups,
            origins=self.origins[rows],
        )

    def deal(self, hands: int, generator: np.random.Generator) -> np.ndarray:
        """Each row's hand, when the groups of each of the `sides` are dealt out at random.

        The deal starts at the last hand, which so gets a group of each sample.
        """
        hand = np.empty(len(self.sides), dtype=int)
        for side in (1, -1, 0):
            members = generator.permutation(np.flatnonzero(self.sides == side))
            hand[members] = hands - 1 - np.arange(len(members)) % hands
        return hand[self.groups]


def _check_groups(sides: np.ndarray) -> None:
    """Each half of a deal needs both samples."""
    second, both, first = np.bincount(sides + 1, minlength=3)
    if max(both, min(first, second)) < MIN_ROWS:
        raise InputError(
            f"there are too few groups: {first} in the first sample only, {second} in the second "
            f"only and {both} in both, where a test needs {MIN_ROWS} in each or {MIN_ROWS} in both"
        )


def _scaled_by_column(table: Table, origins: np.ndarray) -> tuple[Tensor, tuple[str, ...]]:
    """No column has a variance above 1, and one that is nearly constant has less."""
    frame = table.frame[canonical_order(table.frame)]
    encoding = Encoding.fit(frame)
    owners = np.repeat(np.arange(frame.shape[1]), [column.width for column in encoding.columns])
    rows = torch.from_numpy(encoding(frame)[origins])
    parts = []
    for part in rows.split(max(1, 4_000_000 // len(rows)), dim=1):
        part = standardising(part)(part)
        parts.append((part * _SPAN / (part.amax(0) - part.amin(0)).clamp(min=_SPAN)).float())
    rows = torch.cat(parts, dim=1)
    variances = np.bincount(owners, rows.square().mean(0))
    rows /= torch.from_numpy(variances.clip(min=1)[owners] ** 0.5).float()
    return rows, tuple(frame.columns[owners])


def _scaled_together(features: np.ndarray) -> Tensor:
    """Pixels or embeddings share a unit, so they keep their proportions."""
    rows = torch.from_numpy(features)
    if rows.dtype != torch.float64:
        rows = rows.float()
    rows /= max(rows.max().item(), -rows.min().item()) or 1
    rows -= rows[0].clone()  # So that a constant feature is exactly 0.
    rows -= rows.mean(0)
    return rows.div_(rows.std().item() or 1).float()
