"""How fast the initial kernel approaches its limit as the network widens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, stdev

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from ntk2st.analyses.run import Run
from ntk2st.errors import InputError, check_integer
from ntk2st.findings import Columns, Findings
from ntk2st.networks.bodies import Multiply
from ntk2st.ntk import empirical_ntk
from ntk2st.report.page import Panel
from ntk2st.report.plots import BLUE, GREY, canvas, curve, legend
from ntk2st.seeding import Seed
from ntk2st.theory.cost import Cost
from ntk2st.theory.lazy import scaling_exponent
from ntk2st.theory.limit import average_kernel, softplus_limit, squared_kernel_distance

_LIMITS = {"quadrature": "its closed form", "average": "the mean kernel of much wider networks"}


def analyse(
    run: Run,
    widths: Sequence[int] = (32, 64, 128, 256, 512),
    draws: int = 32,
    rows: int = 64,
    limit_width: int = 2048,
    limit_draws: int = 16,
    nodes: int = 64,
) -> Findings:
    """‖K₀ − K∞‖² at each width, averaged over initialisations.

    K∞ is the mean kernel of wide networks. For the shallow softplus network it is the closed form
    instead, and that mean is compared with it.

    Args:
        run: The run.
        widths: The widths to rebuild the network at.
        draws: Initialisations at each width.
        rows: Training rows whose pairs are compared, at most.
        limit_width: The width of the networks that stand for the limit.
        limit_draws: How many of those to average.
        nodes: Quadrature nodes of the closed form.
    """
    check_widths(run, widths)
    check_integer("draws", draws, 2)
    check_integer("rows", rows, 2, 1000)
    check_integer("limit_width", limit_width, max(widths))
    check_integer("limit_draws", limit_draws, 1)
    points = run.train.head(rows).rows
    budget, size = run.budget(), len(points)
    budget.spend(limit_draws * cost_at(run, limit_width).kernel(size, size))
    each = sum(cost_at(run, width).kernel(size, size) for width in widths)
    draws = budget.fit("draws", draws, each, least=2)
    limit = average_kernel(redrawn(run, "limit", limit_draws, width=limit_width), points)
    values: dict[str, float | str] = {"limit": "average"}
    if _is_shallow_softplus(run.trained):
        average, limit = limit, softplus_limit(points, nodes)
        values = {"limit": "quadrature", "average_error": squared_kernel_distance(average, limit)}

    def distances_at(width: int) -> list[float]:
        networks = redrawn(run, f"width {width}", draws, width=width)
        return [squared_kernel_distance(empirical_ntk(each, points), limit) for each in networks]

    distances = [distances_at(width) for width in widths]
    means = [fmean(each) for each in distances]
    errors = [stdev(each) / draws**0.5 for each in distances]
    table: Columns = {"width": list(widths), "squared_distance": means, "standard_error": errors}
    values["slope"] = scaling_exponent(widths, means)
    return Findings(values | budget.account(), {"widths": table})


def check_widths(run: Run, widths: Sequence[int]) -> None:
    """Refuse a model without a width, and widths that no slope can be fitted to."""
    try:
        run.initial(width=2)
    except (TypeError, InputError) as error:
        raise InputError(f"this model has no width to vary ({error})") from None
    if not isinstance(widths, list | tuple) or all(width == widths[0] for width in widths):
        raise InputError(f"widths must list two different widths or more, got {widths!r}")
    for width in widths:
        check_integer("each of widths", width, 2)


def cost_at(run: Run, width: int) -> Cost:
    """That of the run's network at another width."""
    return Cost.of(run.initial(width=width), run.train.rows)


def redrawn(run: Run, stream: str, count: int, **changes: object) -> Iterator[nn.Module]:
    """Initial networks that are independent of each other, of other streams and of the run's."""
    for value in run.seed.generator(stream).integers(2**63, size=count):
        yield replace(run, seed=Seed(int(value))).initial(**changes)


def _is_shallow_softplus(network: nn.Module) -> bool:
    body = getattr(network, "plus", network)  # One half, if it is antisymmetric.
    layers = [type(layer) for layer in body.children()]
    return layers == [nn.Flatten, nn.Linear, nn.Softplus, Multiply, nn.Linear]


def panels(findings: Findings, metrics: pd.DataFrame) -> list[Panel]:
    """The squared distances beside a line of slope −1."""
    table, values = pd.DataFrame(findings.tables["widths"]), findings.values
    widths, means, errors = table["width"], table["squared_distance"], table["standard_error"]
    figure, axes = against_width(widths, "‖K₀ − K∞‖²")
    curve(axes, widths, means, f"measured, slope {values['slope']:.2f}", color=BLUE)
    axes.vlines(widths, means - errors, means + errors, color=BLUE)
    ideal = (means * widths).median() / widths
    curve(axes, widths, ideal, "1/m", color=GREY, linestyle="--", marker="")
    legend(axes)
    caption = (
        "The mean squared difference between the initial kernel and that of an infinitely wide "
        f"network, here {_LIMITS[values['limit']]}. Bars are standard errors over initialisations. "
        "For the NTK parametrisation the theory expects the slope of the dashed line."
    )
    if "average_error" in values:
        caption += f" The mean kernel of wide networks scores {values['average_error']:.2g}."
    return [Panel("The kernel's limit", caption, figure)]


def against_width(widths: pd.Series, quantity: str) -> tuple[Figure, Axes]:
    """Logarithmic axes with a tick at each width."""
    figure, axes = canvas("width m", quantity, log="xy")
    axes.set_xticks(widths.unique(), [str(width) for width in widths.unique()])
    axes.set_xticks([], minor=True)
    return figure, axes
