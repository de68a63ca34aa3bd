"""Panels for the a-posteriori bound."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel, text
from ntk2st.report.plots import BLUE, RED, TIME, canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    curves, values = findings.tables["curves"], findings.values
    time = curves["time"]
    beside, statistics = canvas(TIME, "statistic T")
    gaps, distances = canvas(TIME, "distance from the frozen kernel", log="y")
    for part, colour in [("train", BLUE), ("test", RED)]:
        curve(statistics, time, curves[part], part, color=colour)
        curve(statistics, time, curves[f"frozen_{part}"], "frozen", color=colour, linestyle="--")
        for suffix, style in [("gap", "-"), ("bound", "--"), ("drift_bound", ":")]:
            if (key := f"{part}_{suffix}") in curves:
                curve(
                    distances,
                    time,
                    curves[key],
                    key.replace("_", " "),
                    color=colour,
                    linestyle=style,
                )
    legend(statistics, columns=4)
    legend(distances, columns=2)

    step = values["lr_times_top_eigenvalue"]
    stability = "below the limit of 2" if step <= 2 else "above 2, so the frozen kernel is unstable"
    steps, made = len(time) - 1, int(max([len(time) - 1, *metrics["step"]]))
    span = f"the first {steps:,} of the run's {made:,} steps"
    first = (
        f"A replay of {span}, and full-batch descent on the same rows with the kernel "
        f"frozen. The largest learning rate of these steps times the top eigenvalue is "
        f"{text(step)}, {stability}."
    )
    outcome = "held over" if values["holds"] else "FAILED within"
    second = (
        f"The bound is built from each step's measured defect, and {outcome} {span}. "
        f"After step {steps:,} T_train "
        f"is {text(values['train_gap'])} from the frozen kernel's, and the bound is "
        f"{text(values['train_bound'])}. Minibatch noise counts as a defect, so it is tight only "
        "on full batches."
    )
    return [
        Panel("Beside the frozen kernel", first, beside),
        Panel("A-posteriori bound", second, gaps),
    ]
