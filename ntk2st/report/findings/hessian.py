"""The Hessian against the width, and the lemmas that rest on it."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.findings.kernel_limit import against_width
from ntk2st.report.page import Panel, table_of
from ntk2st.report.plots import GREY, INK, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """The two norms, and how much of its bound each lemma uses."""
    lemmas = pd.DataFrame(findings.tables["lemmas"])
    widest = lemmas[lemmas["width"] == lemmas["width"].max()].drop(columns="width")
    caption = f"Both sides of each lemma at width {lemmas['width'].max():,}."
    table = Panel("Lemmas, in numbers", caption, table=table_of(widest.to_dict("list")))
    return [_norms(findings), _tightness(lemmas), table]


def _norms(findings: Findings) -> Panel:
    norms = pd.DataFrame(findings.tables["norms"])
    figure, axes = against_width(norms["width"], "largest norm")
    for name, label in [("hessian", "Hessian"), ("gradient", "gradient")]:
        slope = findings.values[f"{name}_slope"]
        curve(axes, norms["width"], norms[name], f"{label}, slope {slope:.2f}")
    roots = norms["width"] ** 0.5
    ideal = (norms["hessian"] * roots).median() / roots
    curve(axes, norms["width"], ideal, "1/√m", color=GREY, linestyle="--", marker="")
    legend(axes, columns=2)
    caption = (
        "The run's first steps are repeated at each width. Both norms are the largest found on a "
        "few rows, at three points from the first weights to the last. For the NTK parametrisation "
        "the theory has the gradient stay level and the Hessian fall like the dashed line, up to "
        "logarithms; the legend gives the measured slopes."
    )
    return Panel("Flatter when wider", caption, figure)


def _tightness(lemmas: pd.DataFrame) -> Panel:
    figure, axes = against_width(lemmas["width"], "measured / bound")
    for name, lemma in lemmas.groupby("lemma"):
        curve(axes, lemma["width"], lemma["measured"] / lemma["bound"], str(name))
    axes.axhline(1, color=INK, linewidth=1, linestyle="--")
    legend(axes, columns=2)
    caption = (
        "Each of Bowman and Montúfar's lemmas held, on those rows, where its curve is under the "
        "dashed line, and is tight where it is close. B.2 assumes N(0, 1) weights, B.6 assumes "
        "small steps on full batches, and the average in C.7 is a Monte Carlo estimate."
    )
    return Panel("Lemmas against their bounds", caption, figure)
