"""The distance from the initial kernel to its limit, against the width."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ntk2st.findings import Findings
from ntk2st.report.page import Panel
from ntk2st.report.plots import BLUE, GREY, canvas, curve, legend

_LIMITS = {"quadrature": "its closed form", "average": "the mean kernel of much wider networks"}


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """The squared distances beside a line of slope −1."""
    table, values = pd.DataFrame(findings.tables["widths"]), findings.values
    widths, means, errors = table["width"], table["squared_distance"], table["standard_error"]
    figure, axes = against_width(widths, "‖K₀ − K∞‖²")
    curve(axes, widths, means, f"measured, slope {values['slope']:.2f}", color=BLUE)
    axes.vlines(widths, means - errors, means + errors, color=BLUE)
    ideal = (means * widths).median() / widths
    curve(axes, widths, ideal, "1/m", color=GREY, linestyle="--", marker="")
    legend(axes)
    caption = (
        "The mean squared difference between the initial kernel and that of an infinitely wide "
        f"network, here {_LIMITS[values['limit']]}. Bars are standard errors over initialisations. "
        "For the NTK parametrisation the theory expects the slope of the dashed line."
    )
    if "average_error" in values:
        caption += f" The mean kernel of wide networks scores {values['average_error']:.2g}."
    return [Panel("The kernel's limit", caption, figure)]


def against_width(widths: pd.Series, quantity: str) -> tuple[Figure, Axes]:
    """Logarithmic axes with a tick at each width."""
    figure, axes = canvas("width m", quantity, log="xy")
    axes.set_xticks(widths.unique(), [str(width) for width in widths.unique()])
    axes.set_xticks([], minor=True)
    return figure, axes
