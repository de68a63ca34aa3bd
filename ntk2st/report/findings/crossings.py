"""The panel for first-crossing times."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ntk2st.findings import Findings
from ntk2st.report.page import Panel, text
from ntk2st.report.plots import GREY, RED, TIME, canvas, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    values = findings.values
    return [crossing_panel(findings.tables["times"], values["epsilon"], values["horizon"])]


def crossing_panel(
    times: Mapping[str, ArrayLike], epsilon: float, horizon: float, unit: str = TIME
) -> Panel:
    """The share of replicates that have crossed by each time; NaN marks a diverged one."""
    figure, axes = canvas(unit, "share that has reached ε")
    diverged = 0
    for name, column in times.items():
        column = np.asarray(column, dtype=float)
        crossed = np.sort(column[np.isfinite(column)])
        share = np.r_[0 : len(crossed) + 1, len(crossed)] / len(column)
        colour = GREY if name == "null" else RED
        axes.step(np.r_[0, crossed, horizon], share, where="post", color=colour, label=name)
        diverged += int(np.isnan(column).sum())
    axes.set_ylim(-0.02, 1.02)
    legend(axes)
    caption = (
        f"When T_test first reached ε = {text(epsilon)}, in replicates with new data and weights. "
        "A horizontal gap between alternative and null, if there is one, is the time separation."
    )
    return Panel("First crossings", caption + f" {diverged} diverged." * bool(diverged), figure)
