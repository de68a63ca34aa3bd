"""Many statistics that need no training, tested as one on shared permutations."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ntk2st import stats
from ntk2st.methods.units import Units
from ntk2st.methods.verdict import Verdict
from ntk2st.networks.fused import inner_products

_TAIL = 0.04  # The share of labellings that calibrates a statistic.
_FEWEST_IN_TAIL = 9
_RESOLUTION = 1e-3  # No finer scale is taken for a statistic, or its rounding would count.
_TOLERANCE = 0.005
_CHUNK_ENTRIES = 1 << 21

Reduction = Callable[[Tensor], Tensor]  # From squared mean differences ``(b, m)`` to ``(b,)``.


class Bank(NamedTuple):
    """Features' `Units.means`, and the statistics made of them, each with its weight."""

    means: Tensor
    statistics: Sequence[tuple[float, Reduction]]


def energy(squares: Tensor) -> Tensor:
    """For a little change in many features."""
    return squares.mean(1)


def scan(squares: Tensor) -> Tensor:
    """For a large change in any one feature."""
    return log_ratios(squares, 1).logsumexp(1)


def log_ratios(sums: Tensor, size: int) -> Tensor:
    """The evidence in sums of ``size`` squared standard scores.

    It is their log likelihood ratio against N(0, 1) for a variance that is just detectable.
    """
    variance = 1 + 9 / size**0.65
    return sums * ((1 - 1 / variance) / 2) - size * math.log(variance) / 2


def fuse(parts: Mapping[str, Sequence[Bank]], units: Units, count: int) -> Verdict:
    """Test the weighted sum of all the statistics' `evidence`.

    That sum treats the true labelling and the ``count`` others alike, so its rank is uniform.
    The verdict's statistic and null are the share of the part that gave the most.
    """
    banks = [(name, bank) for name in parts for bank in parts[name] if bank.means.numel()]
    table = [_statistics(each, [bank for _, bank in banks]) for each in units.contrasts(count)]
    weights = torch.tensor([weight for _, bank in banks for weight, _ in bank.statistics])
    owners = [name for name, bank in banks for _ in bank.statistics]
    terms = evidence(torch.cat(table).double()) + (weights / weights.sum()).log()

    names = list(dict.fromkeys(owners)) or list(parts)
    shares = [terms[:, [owner == name for owner in owners]].logsumexp(1) for name in names]
    # Without any feature that varies, all labellings tie.
    by_part = torch.stack(shares).clamp(min=torch.finfo(torch.float32).min if owners else 0)
    fused, best = by_part.logsumexp(0), int(by_part[:, 0].argmax())
    pvalue = stats.pvalue(fused[0], fused[1:], _TOLERANCE).item()
    floor = stats.smallest_pvalue(units.log_labellings, count, units.mirrored)
    return Verdict(by_part[best, 0].item(), pvalue, by_part[best, 1:], names[best], floor)


def evidence(table: Tensor) -> Tensor:
    """Put statistics ``(labellings, s)`` on one scale: about −log p, up to a constant.

    An exponential is fitted to the upper tail of each. Unlike a rank, it still tells apart values
    that no other labelling reaches.
    """
    size = min(max(round(_TAIL * len(table)), _FEWEST_IN_TAIL), len(table) - 1)
    top = table.topk(size + 1, dim=0).values
    scale = (top[:-1] - top[-1]).mean(0).nan_to_num()
    return (table - top[-1]) / scale.maximum(_RESOLUTION * (1 + top[-1].abs()))


def _statistics(contrasts: Tensor, banks: Sequence[Bank]) -> Tensor:
    contrasts = contrasts.float()
    columns = [contrasts[:, :0]]
    for means, statistics in banks:
        chunks = contrasts.split(max(16, _CHUNK_ENTRIES // means.shape[1]))
        squares = (inner_products(chunk, means.T).square_() for chunk in chunks)
        values = [torch.stack([reduce(each) for _, reduce in statistics], 1) for each in squares]
        columns.append(torch.cat(values))
    return torch.cat(columns, dim=1)
