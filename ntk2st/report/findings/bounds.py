"""The table of printed bounds."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel, table_of, text


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    shown = {name: text(value) for name, value in findings.values.items()}
    caption = (
        f"At t = {shown['time']} and ε = {shown['epsilon']}, with L1 = {shown['l1']}, "
        f"L2 = {shown['l2']} and F = {shown['f_star_norm']}; the weights had moved "
        f"{shown['weight_distance']}. L1 and L2 are maxima over some rows, not certificates, and "
        "L2 is infinite for ReLU. The finite-sample guarantees, from Prop. 5.11 on and except Thms "
        "6.2 and 6.3, are vacuous for every network and any number of rows. What does work is the "
        "a-posteriori bound (theory=a_posteriori) and measured crossing times (theory=crossings)."
    )
    return [
        Panel("The paper's bounds", caption, table=table_of(findings.tables["bounds"]), wide=True)
    ]
