"""The initial kernel's spectrum and energies, and when they say the test will detect."""

import torch

from ntk2st import theory
from ntk2st.analyses.run import Run
from ntk2st.findings import Columns, Findings
from ntk2st.networks.scoring import score

_MAX_ROWS = 24_000


def analyse(run: Run, epsilon: float | None = None) -> Findings:
    """Compare T̄ and ū with the run; ``epsilon`` defaults to the test's own threshold."""
    epsilon, forecast = run.threshold(epsilon), run.forecast()
    eigenvalues, coefficients = forecast.eigenvalues, forecast.coefficients
    energies = theory.nonnegative_energies(forecast.energies)
    functions, train, held_out = (
        forecast.eigenfunctions,
        run.train.at_most(_MAX_ROWS),
        run.held_out.at_most(_MAX_ROWS),
    )
    plug_in = functions.project(train)
    spectrum = {
        "eigenvalue": eigenvalues,
        "unbiased": forecast.energies,
        "cross_fit": plug_in * functions.project(held_out),
        "plug_in": plug_in.square(),
    }
    if hasattr(run.protocol.source, "target"):
        coefficients = functions.project(held_out, run.protocol.source.target(held_out.rows))
        spectrum["known_densities"] = coefficients.square()

    t_lower, t_upper = theory.detection_times(eigenvalues, energies, epsilon)
    norm = run.target_norm()
    values = {
        "epsilon": epsilon,
        "reachable_energy": energies.sum().item(),
        "energy_error": forecast.energy_error,
        "target_energy": None if norm is None else norm**2,
        "t_lower": t_lower,
        "t_crossing": theory.crossing_time(eigenvalues, energies, epsilon),
        "t_upper": t_upper,
        "t_measured": _measured_crossing(run, epsilon),
        "follows_theory": run.follows_theory(),
        "departure": run.departure(),
        "checked_steps": run.checked_steps,
    }

    end = run.times[-1]
    times = torch.linspace(0, end, 201, dtype=torch.float64)
    rows = run.test.at_most(500).rows
    outputs = theory.zero_time_output(eigenvalues, coefficients, functions(rows), end)
    tables = {
        "spectrum": spectrum,
        "curves": {
            "time": times,
            "zero_time": theory.zero_time_statistic(eigenvalues, energies, times),
        },
        "outputs": {"zero_time": outputs, "trained": score(run.trained, rows)},
    }
    return Findings(values, {name: as_columns(table) for name, table in tables.items()})


def as_columns(table: dict[str, torch.Tensor]) -> Columns:
    """Tensors as the lists that `Findings` stores."""
    return {name: column.tolist() for name, column in table.items()}


def _measured_crossing(run: Run, epsilon: float) -> float | None:
    for key in ("stat/pop", "stat/test"):
        if len(logged := run.metrics[["time", key]].dropna()):
            times, statistics = torch.tensor(logged.to_numpy()).T
            return theory.first_crossing(times, statistics, epsilon).item()
    return None
