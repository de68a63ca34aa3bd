"""The results of both papers as plain functions; ``docs/theory.md`` has the notation.

KCC is Khurana, Cheng and Cloninger, and BM is Bowman and Montúfar. Spectral work is in float64.
"""

from ntk2st.theory.bounds import (
    Bound,
    Constants,
    fisher_bound,
    kernel_drift_bound,
    output_bound,
    population_output_bound,
    population_statistic_bound,
    statistic_bound,
    weight_distance_bound,
)
from ntk2st.theory.constants import gradient_norm, hessian_norm
from ntk2st.theory.detection import (
    crossing_time,
    detection_times,
    first_crossing,
    nonnegative_energies,
)
from ntk2st.theory.deviations import (
    Labelled,
    damped_deviations,
    kernel_deviation,
    regress,
    sampling_deviation,
)
from ntk2st.theory.dynamics import (
    frozen_kernel_prediction,
    linear_one_step_statistic,
    weighted_spectrum,
    zero_time_output,
    zero_time_statistic,
)
from ntk2st.theory.lazy import (
    kernel_change_bound,
    linearisation_bound,
    rademacher_bounds,
    scaling_exponent,
    smoothness,
    travel_bound,
    weight_norm_bound,
)
from ntk2st.theory.limit import average_kernel, softplus_limit, squared_kernel_distance
from ntk2st.theory.modes import Forecast, forecast
from ntk2st.theory.posteriori import a_posteriori_bound, drift_bound
from ntk2st.theory.rank import (
    covering_dimension,
    effective_rank,
    fisher_spectrum,
    log_covering_bounds,
    to_bm,
    to_kcc,
)
from ntk2st.theory.separation import (
    optimal_separation,
    population_ceiling,
    population_floor,
    power_guarantee,
    statistic_ceiling,
    statistic_floor,
    time_separation,
)

__all__ = [
    "Bound",
    "Constants",
    "Forecast",
    "Labelled",
    "a_posteriori_bound",
    "average_kernel",
    "covering_dimension",
    "crossing_time",
    "damped_deviations",
    "detection_times",
    "drift_bound",
    "effective_rank",
    "first_crossing",
    "fisher_bound",
    "fisher_spectrum",
    "forecast",
    "frozen_kernel_prediction",
    "gradient_norm",
    "hessian_norm",
    "kernel_change_bound",
    "kernel_deviation",
    "kernel_drift_bound",
    "linear_one_step_statistic",
    "linearisation_bound",
    "log_covering_bounds",
    "nonnegative_energies",
    "optimal_separation",
    "output_bound",
    "population_ceiling",
    "population_floor",
    "population_output_bound",
    "population_statistic_bound",
    "power_guarantee",
    "rademacher_bounds",
    "regress",
    "sampling_deviation",
    "scaling_exponent",
    "smoothness",
    "softplus_limit",
    "squared_kernel_distance",
    "statistic_bound",
    "statistic_ceiling",
    "statistic_floor",
    "time_separation",
    "to_bm",
    "to_kcc",
    "travel_bound",
    "weight_distance_bound",
    "weight_norm_bound",
    "weighted_spectrum",
    "zero_time_output",
    "zero_time_statistic",
]
