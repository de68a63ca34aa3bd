"""The panel for the three dynamics."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.findings.zero_time import measured_statistic
from ntk2st.report.page import Panel, text
from ntk2st.report.plots import BLUE, GREEN, ORANGE, TIME, canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    curves, values = findings.tables["curves"], findings.values
    figure, axes = canvas(TIME, "statistic T")
    curve(axes, metrics["time"], measured_statistic(metrics)[0], "finite-sample", color=GREEN)
    curve(axes, curves["time"], curves["population"], "population", color=BLUE)
    curve(axes, curves["time"], curves["zero_time"], "zero-time NTK", color=ORANGE)
    legend(axes)
    caption = (
        "One initialisation, trained on the run's sample, on the whole population, and with its "
        "kernel frozen. The first gap is the price of a finite sample; the second is feature "
        f"learning. On the population the output's norm grew until τ = {text(values['tau'])}, and "
        f"T {'did' if values['rises_until_tau'] else 'did not'} rise throughout (Lemma 5.8)."
    )
    return [Panel("Three dynamics", caption, figure)]
