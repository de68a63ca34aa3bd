"""How many functions the linearised network can tell apart, at each scale."""

import numpy as np

from ntk2st.analyses.effective_rank import initial_spectrum
from ntk2st.analyses.run import Run
from ntk2st.errors import InputError, check_between, check_integer
from ntk2st.findings import Findings
from ntk2st.theory.lazy import distance
from ntk2st.theory.rank import covering_dimension, log_covering_bounds


def analyse(
    run: Run, rows: int = 1000, radius: float | None = None, gamma: float = 0.25, decades: int = 3
) -> Findings:
    """Both bounds on the log covering number, beside the dimension of Corollary A.8.

    Args:
        run: The run.
        rows: Training rows that the spectrum is estimated on, at most.
        radius: How far the parameters may move; as far as training took them if left out.
        gamma: The γ of the upper bound.
        decades: How far below the size of the class the scales go, in powers of ten.
    """
    check_integer("decades", decades, 1, 6)
    if radius is None and not (radius := distance(run.initial(), run.final())):
        raise InputError("training did not move the parameters; set radius")
    check_between("radius", radius, 0)
    eigenvalues = initial_spectrum(run, rows)
    size = radius * eigenvalues[0].sqrt().item()
    scales = (size * np.logspace(0, -decades, 10 * decades + 1)).tolist()
    bounds = [log_covering_bounds(eigenvalues, radius, scale, gamma) for scale in scales]
    table = {
        "epsilon": scales,
        "lower": [bound.lower for bound in bounds],
        "upper": [bound.upper for bound in bounds],
        "dimension": [covering_dimension(eigenvalues, radius, scale) for scale in scales],
    }
    values = {"radius": float(radius), "largest_norm": size, "rows": len(eigenvalues)}
    return Findings(values, {"bounds": table})
