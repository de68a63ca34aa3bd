"""The user's files as a problem for training runs and power studies."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from ntk2st.data.encoding import Encoding
from ntk2st.data.finite import Finite
from ntk2st.data.samples import Samples
from ntk2st.data.scaling import Scaling, standardising
from ntk2st.errors import InputError
from ntk2st.seeding import Seed
from ntk2st.tables import Table, read_table
from ntk2st.tables.limits import MIN_ROWS


@dataclass(frozen=True, kw_only=True)
class Files(Finite):
    """Two tables, or one split ``by`` a column. With ``same``, random halves of the first sample.

    The other options are those of ``ntk2st test``.
    """

    x: str
    y: str | None = None
    by: str | None = None
    ignore: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    encoding: Sequence[str] = ()

    def pools(self, seed: Seed) -> Samples:
        if not self.same:
            return self._samples
        rows = self._samples.x
        if len(rows) < (needed := 2 * max(MIN_ROWS, (self.n_train or 1) + (self.n_test or 1))):
            raise InputError(
                f"the null (data.same or power.level) takes both samples from {self.x}, which "
                f"needs {needed:,} rows and has {len(rows):,}"
            )
        order = torch.from_numpy(seed.generator("pools").permutation(len(rows)))
        return Samples(rows[order], len(rows) // 2)

    @cached_property
    def table(self) -> Table:
        """What the files hold."""
        y = self.x if self.same and self.by is None else self.y
        if self.x is None or (y is None) == (self.by is None):
            raise InputError("data=files needs data.x=FILE, and data.y=FILE or data.by=COLUMN")
        given = {name: getattr(self, name) for name in ("by", "decimal", "dates", "sheet")}
        options = {name: str(value) for name, value in given.items() if value is not None}
        y = y if y is None else str(y)
        return read_table(str(self.x), y, ignore=self.ignore, encoding=self.encoding, **options)

    @cached_property
    def columns(self) -> Encoding | None:
        """How the columns become numbers; None for arrays of three or more dimensions."""
        table = self.table
        return Encoding.fit(table.frame, table.offsets) if table.features is None else None

    @cached_property
    def scaling(self) -> Scaling:
        """What is done to those numbers."""
        return standardising(self._raw.rows).for_plain_sgd(self._raw.rows)

    @property
    def checksum(self) -> int:
        """Of the values in the files."""
        return zlib.crc32(self._raw.rows.contiguous().numpy().data, self._raw.n_x)

    @cached_property
    def _samples(self) -> Samples:
        return self._raw.with_rows(self.scaling(self._raw.rows))

    @cached_property
    def _raw(self) -> Samples:
        rows = self.columns(self.table.frame) if self.columns else self.table.features
        return Samples(torch.as_tensor(rows, dtype=torch.float64), self.table.n_x)
