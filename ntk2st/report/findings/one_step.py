"""The panel for the linear example."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel
from ntk2st.report.plots import canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    rates, values = findings.tables["rates"], findings.values
    figure, axes = canvas("learning rate", "T_train after one step")
    curve(axes, rates["lr"], rates["predicted"], "formula", marker="")
    curve(axes, rates["lr"], rates["measured"], "measured", linestyle="", markersize=6)
    legend(axes)
    caption = (
        "T = (η/M²)(M‖m‖² + ‖Wm‖²), with m the difference of the sample means. For one plain "
        "step on the full batch, at the run's first rate, "
        f"the formula gives {values['predicted']:.10g}, and autograd {values['measured']:.10g}."
    )
    return [Panel("One step of the linear network", caption, figure)]
