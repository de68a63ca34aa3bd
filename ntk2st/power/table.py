"""From the replicates' outcomes to the table of a study."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ntk2st.power.grid import AXES
from ntk2st.power.replicates import Outcomes
from ntk2st.power.study import Job
from ntk2st.stats import rate_interval

_POWER = ("replicates", "power", "low", "high", "diverged")
_LEVEL = (None, "level", "level_low", "level_high", "level_diverged")

Results = dict[tuple[int, bool], Outcomes]


def merge(finished: Iterable[tuple[Job, Outcomes]]) -> Results:
    """The outcomes of each cell and hypothesis, in the order of their replicates."""
    parts: dict[tuple[int, bool], list[Outcomes]] = {}
    covered: dict[tuple[int, bool], int] = {}
    for job, outcomes in sorted(finished, key=lambda pair: pair[0]):
        key = (job.cell, job.null)
        repeated = max(0, covered.get(key, 0) - job.start)  # No replicate may count twice.
        parts.setdefault(key, []).append(Outcomes(*(part[repeated:] for part in outcomes)))
        covered[key] = max(covered.get(key, 0), job.stop)
    return {
        key: Outcomes(*map(np.concatenate, zip(*each, strict=True))) for key, each in parts.items()
    }


def power_table(
    cells: Sequence[Mapping[str, Any]], epochs: Sequence[float], alpha: float, results: Results
) -> pd.DataFrame:
    """A row for each cell and epoch. A diverged replicate counts as one that did not reject."""
    tables = []
    for index, values in enumerate(cells):
        if (index, False) not in results:
            continue
        columns = {"width": values.get("width", np.nan), "epoch": list(epochs)}
        columns |= _rates(results[index, False], alpha, _POWER)
        if (index, True) in results:
            columns |= _rates(results[index, True], alpha, _LEVEL)
        tables.append(pd.DataFrame(columns | {axis: values[axis] for axis in _in_order(values)}))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _rates(outcomes: Outcomes, alpha: float, names: Sequence[str | None]) -> dict[str, Any]:
    n, rejections = len(outcomes.pvalue), (outcomes.pvalue <= alpha).sum(0)
    values = (n, rejections / n, *rate_interval(rejections, n), np.isnan(outcomes.pvalue).sum(0))
    return {name: value for name, value in zip(names, values, strict=True) if name}


def axes_of(table: pd.DataFrame) -> list[str]:
    """The columns that say which cell a row is of."""
    return _in_order([name for name in table if name not in ("epoch", *_POWER, *_LEVEL)])


def _in_order(axes: Collection[str]) -> list[str]:
    return [axis for axis in dict.fromkeys([*AXES, *axes]) if axis in axes]


def at_last_epoch(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell."""
    return table[table["epoch"].eq(table["epoch"].max()) | table["epoch"].isna()]


def rows_needed(table: pd.DataFrame, target: float) -> pd.DataFrame:
    """For each other setting, the rows in each sample that give ``target`` power at the last epoch.

    ``rows`` interpolates between the grid's sizes on a log scale, and is NaN if none is enough.
    ``at_most`` is the smallest size on the grid whose whole interval is above the target.
    """
    last = at_last_epoch(table).sort_values("size")
    # With a ratio, the width follows the size.
    others = [
        axis
        for axis in axes_of(table)
        if axis != "size" and not (axis == "width" and "ratio" in table)
    ]
    answers = []
    for _, group in last.groupby(others, dropna=False):
        power, sizes = group["power"].to_numpy(), group["size"].to_numpy(dtype=float)
        rows = np.nan
        if (power >= target).any():
            first = int((power >= target).argmax())
            span = slice(max(first - 1, 0), first + 1)
            rows = np.ceil(np.exp(np.interp(target, power[span], np.log(sizes[span]))).round(6))
        sure = group["size"][group["low"] >= target].min()
        answers.append(
            {axis: group[axis].iloc[0] for axis in others} | {"rows": rows, "at_most": sure}
        )
    return pd.DataFrame(answers)
