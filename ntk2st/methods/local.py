"""Statistics of neighbourhoods: is one sample denser around some row?"""

from functools import partial

from torch import Tensor

from ntk2st.methods.fusion import Bank, energy, scan
from ntk2st.methods.units import Units
from ntk2st.networks.fused import inner_products

_CENTRES = 400
_PILOT = 2048
_NEIGHBOURS = (24, 72)  # Among the pilot rows.


def local(rows: Tensor, units: Units) -> list[Bank]:
    """Gaussian bumps on some rows, each as wide as the distance to its k-th neighbour.

    So they are fine where rows are dense, and wide in the tails.
    """
    rows = rows.flatten(1)
    distances = partial(_squared_distances, centres=rows[:_CENTRES])
    ordered = distances(rows[:_PILOT]).sort(0).values
    # In many dimensions all distances are alike, and only the excess over the nearest tells.
    nearest, rounding = ordered[1], 1e-5 * ordered.mean(0) + 1e-30
    widths = ordered[[min(k, len(ordered) // 2) for k in _NEIGHBOURS]] - nearest + rounding

    def bumps(some: slice) -> Tensor:
        excess = (distances(rows[some]) - nearest).clamp_(min=0)
        return (excess[:, None] * (-2 / widths)).clamp_(min=-30).exp_().flatten(1)

    fine, wide = units.standardised(units.means(bumps)).chunk(2, dim=1)
    return [Bank(fine, [(1.0, scan)]), Bank(wide, [(1.5, scan), (2.0, energy)])]


def _squared_distances(rows: Tensor, centres: Tensor) -> Tensor:
    lengths = rows.square().sum(1, keepdim=True) + centres.square().sum(1)
    return lengths.sub_(inner_products(rows, centres), alpha=2)
