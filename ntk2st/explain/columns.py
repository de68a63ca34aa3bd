"""Which columns changed, by themselves or in pairs, with p-values that pay for all of them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ntk2st.data.pooled import Pooled
from ntk2st.methods.statistics.columns import column_means, shape_ratios, value_means, value_ratios
from ntk2st.methods.statistics.fusion import log_ratios
from ntk2st.methods.statistics.pairs import product_means
from ntk2st.methods.statistics.ranks import Ranks
from ntk2st.methods.units import Units
from ntk2st.networks.fused import inner_products

_TOLERANCE = 0.005  # Of float32 evidence.
_CALIBRATING = 200  # Labellings that it takes to read a tail from.
_CHUNK_ENTRIES = 1 << 21

Cells = tuple[np.ndarray, Tensor, Tensor]  # Each one's column, its U and its log share.


class Permuted:
    """Each column's evidence under the same labellings, the true one first."""

    def __init__(self, pooled: Pooled, units: Units, count: int) -> None:
        self.pooled, self.units, self.ranks = pooled, units, Ranks(pooled.rows)
        self.contrasts = torch.cat([each.float() for each in units.contrasts(count)])
        places = {column.name: place for place, column in enumerate(pooled.raw)}
        features = self.ranks.columns.tolist()
        self.owners = torch.tensor(
            [places[pooled.columns[each]] for each in features], dtype=torch.int64
        )

    def reduced(self, means: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        """A function of the squared scores ``(b, m)``, for every labelling, on the CPU."""
        chunks = self.contrasts.split(max(16, _CHUNK_ENTRIES // max(1, means.shape[1])))
        squares = (inner_products(chunk.to(means), means.T).square_() for chunk in chunks)
        return torch.cat([reduce(each).cpu() for each in squares])

    def columns(self, cells: Cells | None = None) -> Tensor:
        """The log of a mean of likelihood ratios for each column, ``(labellings, columns)``."""
        terms = []
        if len(self.ranks):
            levels, spreads, cosines = column_means(self.ranks, self.units)
            count, widths = cosines.shape[2], self.owners.bincount(minlength=len(self.pooled.raw))

            def shape(squares: Tensor) -> Tensor:
                return shape_ratios(squares.unflatten(1, (-1, count))).logsumexp(2) - 1

            def each(means: Tensor, ratios: Callable[[Tensor], Tensor]) -> Tensor:
                pooled = self.reduced(means, lambda z2: self._summed(ratios(z2), self.owners))
                return pooled - widths.clamp(min=1).log()

            def together(squares: Tensor) -> Tensor:
                sums = (
                    squares.cpu()
                    .new_zeros(len(squares), len(widths))
                    .index_add_(1, self.owners, squares.cpu())
                )
                return log_ratios(sums, widths.clamp(min=1).float()).where(widths > 0, -math.inf)

            terms += [
                each(levels, lambda z2: log_ratios(z2, 1)) - math.log(2),
                self.reduced(levels, together) - math.log(2),
                each(spreads, lambda z2: log_ratios(z2, 1)),
                each(cosines.flatten(1), shape),
            ]
        owners, values = value_means(self.pooled, self.units)
        if len(owners):
            variances, places = values.square().sum(0), owners.unique()
            terms.append(
                self.reduced(
                    values, lambda z2: self._summed(value_ratios(z2, owners, variances), places)
                )
            )
        if cells is not None and len(cells[0]):
            places, shares = torch.from_numpy(cells[0]), cells[2] + math.log(len(self.pooled.raw))
            terms.append(self.reduced(cells[1], lambda z2: self._summed(z2 / 2 + shares, places)))
        nothing = torch.full((len(self.contrasts), len(self.pooled.raw)), -math.inf).float()
        return _calibrated(torch.stack([nothing, *terms]).logsumexp(0))

    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of columns ``(2, m)``, a change in their correlation: its z² and its p-value."""
        if len(self.ranks) < 2:
            return np.zeros((2, 0), dtype=int), np.zeros(0), np.zeros(0)
        features, means = product_means(self.ranks, self.units)
        owners = self.owners[features]
        means = means[:, apart := owners[0] != owners[1]]
        if not apart.any():
            return np.zeros((2, 0), dtype=int), np.zeros(0), np.zeros(0)
        observed = (self.contrasts[0].to(means) @ means).square().cpu()
        largest = self.reduced(means, lambda squares: squares.amax(1))
        return owners[:, apart].numpy(), observed.numpy(), single_step(observed, largest)

    def _summed(self, ratios: Tensor, owners: Tensor) -> Tensor:
        """The log of the sum of the exponentials, for each column."""
        terms = ratios.cpu().double().clamp_(max=650).exp_()
        sums = terms.new_zeros(len(terms), len(self.pooled.raw)).index_add_(1, owners, terms)
        return sums.log_().float()


def step_down(table: Tensor) -> np.ndarray:
    """The adjusted p-values of Westfall and Young (1993), from evidence ``(labellings, m)``.

    Each column's evidence is set against the largest of those with no more than it. A NaN counts
    as a tie.
    """
    order = table[0].argsort(stable=True)
    largest = table[:, order].cummax(1).values
    raw = (~(largest < table[0, order] - _TOLERANCE)).double().mean(0)
    return raw.flip(0).cummax(0).values.flip(0)[order.argsort()].numpy()


def single_step(observed: Tensor, largest: Tensor) -> np.ndarray:
    """For each value, the share of the labellings, the true one first, whose largest reaches it."""
    others, observed = (
        largest[1:].nan_to_num(math.inf).sort().values,
        observed.nan_to_num(-math.inf),
    )
    below = torch.searchsorted(others, observed - _TOLERANCE)
    return ((len(largest) - below).double() / len(largest)).numpy()


def _calibrated(table: Tensor) -> Tensor:
    """Shrink a column whose null has a heavy tail, as groups can give, or it hides the rest."""
    if len(table) < _CALIBRATING:
        return table
    ordered = table.clamp(min=0).sort(0).values
    high, higher = ordered[int(0.9 * len(table))], ordered[int(0.98 * len(table))]
    return (table - (high - 2).clamp(min=0)) / ((higher - high) / 3).clamp(min=1)
