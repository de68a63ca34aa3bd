"""Whether each mode of the residual decays at its eigenvalue, off the training set."""

from ntk2st.analyses.damped_deviations import moments, regression
from ntk2st.analyses.run import Run
from ntk2st.errors import check_integer
from ntk2st.findings import Findings


def analyse(
    run: Run,
    train_rows: int = 2000,
    reference_rows: int = 1000,
    steps: int = 100,
    target: str = "known",
    kernel_draws: int = 0,
    modes: int = 4,
) -> Findings:
    """Theorem 3.5 of Bowman and Montúfar along a regression on the target.

    Args:
        run: The run.
        train_rows: See `ntk2st.analyses.damped_deviations.regression`, as for the next four.
        reference_rows: Rows that stand for ρ.
        steps: Full-batch updates.
        target: What to regress on.
        kernel_draws: Which kernel is K.
        modes: How many modes to follow. They are those that hold most of the initial residual,
            since one that holds none has nothing to lose.
    """
    check_integer("modes", modes, 1, 20)
    fit = regression(run, train_rows, reference_rows, steps, target, kernel_draws)
    damped = fit.damped
    start = damped.coefficients[0]
    chosen = start.abs().argsort(descending=True)[:modes].sort().values
    numbers = (chosen + 1).tolist()
    rates = {
        "mode": numbers,
        "share": (start.square() / start.square().sum())[chosen].tolist(),
        "eigenvalue": damped.eigenvalues[chosen].tolist(),
        "rate": damped.decay_rates()[chosen].tolist(),
    }
    shown = moments(len(damped.times))
    decay = {
        "mode": [number for number in numbers for _ in shown],
        "time": damped.times[shown].tolist() * len(chosen),
        "measured": (damped.coefficients / start)[shown][:, chosen].T.flatten().tolist(),
        "ideal": (damped.ideal / start)[shown][:, chosen].T.flatten().tolist(),
    }
    values = {
        "smallest_epsilon": damped.smallest_epsilon(fit.target_bound, fit.squared_distance),
        "squared_kernel_distance": fit.squared_distance,
        "target_bound": fit.target_bound,
        "horizon": damped.times[-1].item(),
    }
    return Findings(values, {"modes": rates, "decay": decay})
