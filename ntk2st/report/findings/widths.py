"""Panels for the approach to the frozen kernel."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel
from ntk2st.report.plots import canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    drifts, drift_axes = canvas("width", "relative drift", log="xy")
    errors, error_axes = canvas("width", "relative error of the frozen kernel", log="xy")
    for name, label in [("own", "this network"), ("paired", "the paper's")]:
        table, slope = findings.tables[name], findings.values[f"{name}_drift_slope"]
        curve(drift_axes, table["width"], table["drift"], f"{label}, slope {slope:.2f}")
        colour = drift_axes.lines[-1].get_color()
        for part, style in [("train", "-"), ("test", "--")]:
            column = table[f"{part}_error"]
            curve(
                error_axes,
                table["width"],
                column,
                f"{label}, {part}",
                color=colour,
                linestyle=style,
            )
    legend(drift_axes)
    legend(error_axes, columns=2)
    first = (
        "The run is repeated at each width. In NTK parametrisation the drift should fall like a "
        "power of the width; in the paper's paired network, with weights of variance 2/width, it "
        "need not. The legend gives the slopes measured over these widths."
    )
    second = (
        "How far the statistic at the end of training is from that of plain full-batch descent "
        "with the kernel frozen. Minibatches, or another optimiser or loss, add to the distance."
    )
    return [
        Panel("Drift against width", first, drifts),
        Panel("Error against width", second, errors),
    ]
