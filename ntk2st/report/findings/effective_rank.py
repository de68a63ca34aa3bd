"""The effective rank against its threshold."""

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel
from ntk2st.report.plots import GREY, canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """The count of eigenvalues, under its bound and the count of parameters."""
    ranks, values = findings.tables["ranks"], findings.values
    figure, axes = canvas("threshold ε", "eigenvalues above ε", log="xy")
    curve(axes, ranks["epsilon"], ranks["rank"], "effective rank")
    curve(axes, ranks["epsilon"], ranks["bound"], "trace / ε", linestyle="--")
    axes.axhline(values["parameters"], color=GREY, linestyle=":", label="parameters")
    axes.set_ylim(0.7, 5 * max(values["parameters"], values["rows"]))
    legend(axes)
    caption = (
        "How many directions in parameter space change the initial network by more than ε in mean "
        f"square. Of {values['parameters']:,} parameters, {values['rank_at_one_percent']:,} "
        "directions are above 1% of the strongest. The curve cannot pass the dashed line, nor the "
        f"{values['rows']:,} rows that it is measured on."
    )
    return [Panel("Effective rank", caption, figure)]
