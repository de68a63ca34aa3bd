"""The covering number of the linearised network."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel
from ntk2st.report.plots import BLUE, GREY, INK, RED, canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """The band that holds log N, and the dimension that it follows."""
    bounds = findings.tables["bounds"]
    figure, axes = canvas("scale ε", "log covering number", log="xy")
    curve(axes, bounds["epsilon"], bounds["upper"], "upper bound", color=RED)
    # At the coarsest scale the lower bound is 0 but for rounding, which a log axis would magnify.
    curve(axes, bounds["epsilon"][1:], bounds["lower"][1:], "lower bound", color=BLUE)
    curve(axes, bounds["epsilon"], bounds["dimension"], "dimension", color=INK, linestyle=":")
    axes.fill_between(bounds["epsilon"], bounds["lower"], bounds["upper"], color=GREY, alpha=0.15)
    legend(axes)
    caption = (
        f"Let the parameters of the linearised network move by {findings.values['radius']:.3g}. "
        "The logarithm of the number of functions needed to come within ε of all that it can then "
        f"compute on {findings.values['rows']:,} training rows lies in the band. Up to logarithms "
        "it follows the dotted count of directions that matter at that scale."
    )
    return [Panel("Covering number", caption, figure)]
