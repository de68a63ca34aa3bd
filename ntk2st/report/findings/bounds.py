"""The table of printed bounds."""

import math

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel, table_of, text


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    shown = {name: text(value) for name, value in findings.values.items()}
    caption = (
        f"At t = {shown['time']} and ε = {shown['epsilon']}, with L1 = {shown['l1']}, "
        f"L2 = {shown['l2']} and F = {shown['f_star_norm']}. The results are about gradient "
        "flow: up to Cor. 5.7, and Thms 6.2 and 6.3, on the whole population, and the others on "
        f"the sample. {_travel(findings)} "
        "L1 and L2 are maxima over some rows, not certificates, and "
        "L2 is infinite for ReLU. The finite-sample guarantees, from Prop. 5.11 on and except Thms "
        "6.2 and 6.3, are vacuous for every network and any number of rows. Instead, see the "
        "a-posteriori bound (theory=a_posteriori) and measured crossing times (theory=crossings)."
    )
    return [
        Panel("The paper's bounds", caption, table=table_of(findings.tables["bounds"]), wide=True)
    ]


def _travel(findings: Findings) -> str:
    """The distance that the weights moved, beside the two lemmas that bound it for a flow."""
    moved, root = findings.values["weight_distance"], math.sqrt(findings.values["time"])
    limits = {"5.9": root, "5.4": findings.values["f_star_norm"] * root}
    sides = [
        f"{'within' if moved <= limit else 'beyond'} Lemma {name}'s {text(limit)}"
        for name, limit in limits.items()
    ]
    beyond = " What rests on a lemma that the run exceeds says nothing of this run."
    return (
        f"The run took finite steps on a sample, and its weights had moved {text(moved)}: "
        f"{' and '.join(sides)}.{beyond * (moved > min(limits.values()))}"
    )
