"""Statistics of single columns: their level, spread and shape."""

from functools import partial

import torch
from torch import Tensor

from ntk2st.methods.fusion import Bank, energy, log_ratios, scan
from ntk2st.methods.ranks import Ranks
from ntk2st.methods.units import Units

_WAVES = (4, 8, 16)  # Neyman's smooth test, at these orders.
_MOST_FEATURES = 4000


def columns(ranks: Ranks, units: Units) -> list[Bank]:
    """A change in one column, or a slight one in many."""
    levels, spreads, waves = column_means(ranks, units)
    count = waves.shape[2]
    common = torch.stack([spreads.sum(1), units.standardised(waves[:, :, 1]).sum(1)], dim=1)
    return [
        Bank(levels, [(1.5, scan)]),
        Bank(waves[:, :, 0].contiguous(), [(4.0, energy)]),
        Bank(spreads, [(0.75, scan)]),
        Bank(units.standardised(common if len(ranks) else spreads), [(1.25, scan)]),
        Bank(waves.flatten(1), [(1.5, partial(_any_shape, count=count))]),
    ]


def column_means(ranks: Ranks, units: Units) -> tuple[Tensor, Tensor, Tensor]:
    """For normal scores and their squares, ``(units, columns)``; and waves, with a third axis."""
    count = max(k for k in _WAVES if k == _WAVES[0] or k * len(ranks) <= _MOST_FEATURES)

    def waves(rows: slice) -> Tensor:
        return ranks.waves(rows, count).flatten(1)

    fading = waves(ranks.pilot).square().mean(0).sqrt()
    return (
        units.standardised(units.means(ranks.normal)),
        units.standardised(units.means(lambda rows: ranks.normal(rows).square())),
        (units.standardised(units.means(waves)) * fading).unflatten(1, (len(ranks), count)),
    )


def shape_ratios(squares: Tensor) -> Tensor:
    """From the waves' squared scores ``(..., count)``, the evidence at each order."""
    orders = [order for order in _WAVES if order <= squares.shape[-1]]
    return torch.stack([log_ratios(squares[..., :k].sum(-1), k) for k in orders], dim=-1)


def _any_shape(squares: Tensor, count: int) -> Tensor:
    return shape_ratios(squares.unflatten(1, (-1, count))).flatten(1).logsumexp(1)
