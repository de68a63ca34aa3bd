"""The decay of the residual, mode by mode."""

from itertools import cycle

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.findings.damped_deviations import BM_TIME
from ntk2st.report.page import Panel, table_of
from ntk2st.report.plots import COLOURS, canvas, curve, legend


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """Each mode beside its exponential, and its rate beside its eigenvalue."""
    figure, axes = canvas(BM_TIME, "part of the mode that is left")
    modes = pd.DataFrame(findings.tables["decay"]).groupby("mode")
    for (number, mode), colour in zip(modes, cycle(COLOURS)):
        curve(axes, mode["time"], mode["measured"], f"mode {number}", color=colour)
        curve(axes, mode["time"], mode["ideal"], color=colour, linestyle="--", marker="")
    legend(axes, columns=4)
    decay = (
        "A separate regression from the run's initial network, on full batches at a constant rate. "
        "The residual on rows that the network never saw, along the kernel's eigenfunctions that "
        "hold most of the target. Dashed lines are exp(−σt) for each mode's eigenvalue σ, with "
        "nothing fitted. They have modes of larger eigenvalue learned first."
    )
    rates = (
        "Each mode's share of the initial residual, its eigenvalue, and the rate at which it was "
        "measured to decay. Up to this time, the smallest ε for which Theorem 3.5 of Bowman and "
        f"Montúfar describes that regression is {findings.values['smallest_epsilon']:.2g}."
    )
    return [
        Panel("Spectral bias", decay, figure),
        Panel("Rates of decay", rates, table=table_of(findings.tables["modes"])),
    ]
