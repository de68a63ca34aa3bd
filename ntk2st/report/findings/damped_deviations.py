"""The deviation from the ideal kernel flow, beside its bounds."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel, table_of
from ntk2st.report.plots import BLUE, GREEN, GREY, RED, canvas, curve, legend

BM_TIME = "time t (2 × learning rate × steps)"


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """The identity, the two bounds, and the two causes."""
    caption = (
        f"In this regression the residual is pushed off the ideal flow at a speed of at most V = "
        f"{findings.values['speed']:.3g}. One part comes from the network's kernel not being the "
        "fixed one, the other from the training rows not being the population. The bounds take "
        "every hidden constant as 1, so they are no guarantee, and often far from tight; a kink "
        "such as ReLU makes them infinite."
    )
    parts = Panel("What drives the deviation", caption, table=table_of(findings.tables["parts"]))
    return [_identity(findings), _bounds(findings), parts]


def _identity(findings: Findings) -> Panel:
    curves = findings.tables["curves"]
    figure, axes = canvas(BM_TIME, "root mean square")
    curve(axes, curves["time"], curves["deviation"], "deviation", color=BLUE, linewidth=2.5)
    curve(axes, curves["time"], curves["integral"], "damped integral", color=RED, linestyle="--")
    curve(axes, curves["time"], curves["step_error"], "their difference", color=GREY)
    legend(axes)
    caption = (
        "A separate regression from the run's initial network, on full batches at a constant rate. "
        "How far its residual on unseen rows is from the ideal kernel flow, and the same predicted "
        "by adding up every push with the damping it has had since (Lemma D.1). They differ by "
        f"up to {findings.values['relative_step_error']:.1%} of the largest deviation: the error "
        "of finite steps."
    )
    return Panel("Damped deviations", caption, figure)


def _bounds(findings: Findings) -> Panel:
    curves, top = findings.tables["curves"], findings.values["top"]
    figure, axes = canvas(BM_TIME, "deviation", log="y")
    for prefix, label, colour in [("", "all modes", BLUE), ("top_", f"top {top}", GREEN)]:
        time = curves["time"][1:]
        curve(axes, time, curves[prefix + "deviation"][1:], label, color=colour)
        curve(axes, time, curves[prefix + "bound"][1:], "its bound", color=colour, linestyle="--")
    legend(axes, columns=4)
    table = pd.DataFrame(curves)[1:]
    held = all((table[f"{each}deviation"] <= table[f"{each}bound"]).all() for each in ("", "top_"))
    caption = (
        "Under gradient flow each solid curve stays under its dashed bound (Lemma D.2). With these "
        f"finite steps, {'both did' if held else 'not both did'} at the times drawn. The bound on "
        "all modes grows with time; that on the leading ones grows more slowly, because large "
        "eigenvalues forget old pushes."
    )
    return Panel("Bounds on the deviation", caption, figure)
