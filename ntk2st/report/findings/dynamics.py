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
    gaps = (
        f"The frozen kernel does not describe this training: {values['departure']}."
        if values.get("departure")
        else "The first gap comes from the finite sample; the second from the moving kernel, "
        "finite steps and the error of the forecast."
    )
    caption = (
        "One initialisation, trained on the run's sample, on rows that stand for the population, "
        f"and with its kernel frozen. {gaps} On the population the output's norm grew until "
        f"τ = {text(values['tau'])}, and up to then T "
        f"{'rose' if values['rises_until_tau'] else 'did not rise'} from each point drawn to the "
        "next (Lemma 5.8)."
    )
    return [Panel("Three dynamics", caption, figure)]
