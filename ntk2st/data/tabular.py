"""The user's own rows, from files or from memory, as a problem for runs and power studies."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ntk2st.data.encoding import Encoding
from ntk2st.data.finite import Finite, partition
from ntk2st.data.samples import Samples
from ntk2st.data.scaling import Scaling, standardising
from ntk2st.errors import InputError
from ntk2st.io.tables import Table, read_table
from ntk2st.io.tables.limits import MIN_ROWS
from ntk2st.seeding import Seed


class Tabular(Finite):
    """The two samples of a `Table`. With ``same``, random halves of the first."""

    @property
    def table(self) -> Table:
        raise NotImplementedError

    def pools(self, seed: Seed) -> Samples:
        places = self._places(seed)
        return places.with_rows(self._scaled[places.rows])

    def drawn_table(self, seed: Seed) -> Table:
        """The rows of `draw` as they were read, for a method that encodes and scales its own."""
        train, test, _ = partition(self._places(seed), seed, self.n_train, self.n_test)
        places, table = train.joined(test), self.table
        rows = places.rows.numpy()
        frame = table.frame.iloc[rows].reset_index(drop=True)
        features = None if table.features is None else table.features[rows]
        return Table(
            frame, places.n_x, groups=places.groups, features=features, vectors=table.vectors
        )

    @cached_property
    def columns(self) -> Encoding | None:
        """How the columns become numbers; None for arrays of three or more dimensions."""
        table = self.table
        return Encoding.fit(table.frame, table.offsets) if table.features is None else None

    @cached_property
    def scaling(self) -> Scaling:
        """What is done to those numbers."""
        return standardising(self._encoded).for_plain_sgd(self._encoded)

    @property
    def checksum(self) -> int:
        """Of the values, and of the groups."""
        values = zlib.crc32(self._encoded.contiguous().numpy().data, self.table.n_x)
        groups = self.table.groups
        return values if groups is None else zlib.crc32(groups.astype(np.int64).data, values)

    def _places(self, seed: Seed) -> Samples:
        """Where the rows of the two pools are in the table."""
        table = self.table
        whole = Samples(torch.arange(len(table.frame)), table.n_x, table.groups)
        if not self.same:
            return whole
        groups = whole.design.take(whole.design.first).groups
        count, unit = groups.max() + 1, "rows" if table.groups is None else "groups"
        if count < (needed := 2 * max(MIN_ROWS, (self.n_train or 1) + (self.n_test or 1))):
            raise InputError(
                f"the null (data.same or power.level) takes both samples from {table.names[0]}, "
                f"which needs {needed:,} {unit} and has {count:,}"
            )
        turns = seed.generator("pools").permutation(count).argsort()[groups]
        order = turns.argsort(kind="stable")
        return whole.take(*np.split(order, [int((turns < count // 2).sum())]))

    @cached_property
    def _scaled(self) -> torch.Tensor:
        return self.scaling(self._encoded)

    @cached_property
    def _encoded(self) -> torch.Tensor:
        rows = self.columns(self.table.frame) if self.columns else self.table.features
        return torch.as_tensor(rows, dtype=torch.float64)


@dataclass(frozen=True, kw_only=True)
class Files(Tabular):
    """Two tables or folders, or one split ``by`` a column. With ``same``, halves of the first.

    The other options are those of ``ntk2st test``. With a ``group``, the sizes count groups.
    """

    x: str
    y: str | None = None
    by: str | None = None
    group: str | None = None
    period: str | None = None
    ignore: Sequence[str] = ()
    only: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    encoding: Sequence[str] = ()

    @cached_property
    def table(self) -> Table:
        """What the files hold."""
        y = self.x if self.same and self.by is None else self.y
        if self.x is None or (y is None) == (self.by is None):
            raise InputError("data=files needs data.x=FILE, and data.y=FILE or data.by=COLUMN")
        names = ("by", "group", "period", "decimal", "dates", "sheet")
        given = {name: getattr(self, name) for name in names}
        options = {name: str(value) for name, value in given.items() if value is not None}
        y = y if y is None else str(y)
        return read_table(
            str(self.x), y, ignore=self.ignore, only=self.only, encoding=self.encoding, **options
        )


@dataclass(frozen=True)
class Pair(Tabular):
    """Two samples in memory. Unless the sizes are given, a draw takes half of each."""

    rows: Table

    @property
    def table(self) -> Table:
        return self.rows

    def _places(self, seed: Seed) -> Samples:
        places = super()._places(seed)
        if self.same or self.n_train or self.n_test:
            return places
        generator = seed.generator("pools")
        x, y = (generator.permutation(n)[: n // 2] for n in (places.n_x, places.n_y))
        return places.take(x, places.n_x + y)
