"""Statistics of single columns: their level, spread and shape.

All are linear rank statistics. The level is van der Waerden's (1952), on normal scores; the spread
is Klotz's (1962), on their squares; and the shape is Neyman's smooth test (1937), on cosines.
"""

from functools import partial

import torch
from torch import Tensor

from ntk2st.methods.statistics.fusion import WEIGHTS, FeatureSet, dense, log_ratios, sparse
from ntk2st.methods.statistics.ranks import Ranks
from ntk2st.methods.units import Units

_COSINES = (4, 8, 16)  # The orders of the smooth test, an octave apart.
_MOST_FEATURES = 4000  # For time: a wider table gets only the lower orders.


def columns(ranks: Ranks, units: Units) -> list[FeatureSet]:
    """A change in one column, or a slight one in many."""
    levels, spreads, cosines = column_means(ranks, units)
    count = cosines.shape[2]
    common = torch.stack([spreads.sum(1), units.standardised(cosines[:, :, 1]).sum(1)], dim=1)
    return [
        FeatureSet(levels, [(WEIGHTS["level of one column"], sparse)]),
        FeatureSet(cosines[:, :, 0].contiguous(), [(WEIGHTS["level of many columns"], dense)]),
        FeatureSet(spreads, [(WEIGHTS["spread of one column"], sparse)]),
        FeatureSet(units.standardised(common), [(WEIGHTS["spread of all columns"], sparse)]),
        FeatureSet(
            cosines.flatten(1), [(WEIGHTS["shape of one column"], partial(_any_shape, count=count))]
        ),
    ]


def column_means(ranks: Ranks, units: Units) -> tuple[Tensor, Tensor, Tensor]:
    """For normal scores and their squares, ``(units, columns)``; and cosines, with a third axis."""
    count = max(k for k in _COSINES if k == _COSINES[0] or k * len(ranks) <= _MOST_FEATURES)

    def cosines(rows: slice) -> Tensor:
        return ranks.cosines(rows, count).flatten(1)

    fading = cosines(ranks.pilot).square().mean(0).sqrt()
    return (
        units.standardised(units.means(ranks.normal)),
        units.standardised(units.means(lambda rows: ranks.normal(rows).square())),
        (units.standardised(units.means(cosines)) * fading).unflatten(1, (len(ranks), count)),
    )


def shape_ratios(squares: Tensor) -> Tensor:
    """From the cosines' squared scores ``(..., count)``, the evidence at each order."""
    orders = [order for order in _COSINES if order <= squares.shape[-1]]
    return torch.stack([log_ratios(squares[..., :k].sum(-1), k) for k in orders], dim=-1)


def _any_shape(squares: Tensor, count: int) -> Tensor:
    return shape_ratios(squares.unflatten(1, (-1, count))).flatten(1).logsumexp(1)
