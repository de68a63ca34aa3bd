"""Why the run detects: by what the initial kernel held, or by what training taught the kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import PercentFormatter
from torch import nn

from ntk2st import theory
from ntk2st.analyses.run import Run
from ntk2st.analyses.zero_time import as_columns, measured_crossing, measured_statistic
from ntk2st.data.samples import Samples
from ntk2st.data.tabular import Tabular
from ntk2st.errors import InputError
from ntk2st.findings import Columns, Findings
from ntk2st.report.page import Panel
from ntk2st.report.plots import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    TIME,
    canvas,
    curve,
    layer_label,
    legend,
)
from ntk2st.terminal import printable
from ntk2st.theory.features import held_out_statistic, input_sensitivity, statistic_by_layer
from ntk2st.theory.modes import (
    CURRENT_LANDMARKS,
    affordable,
    balanced,
    current_modes,
    untrained_rows,
)

_NOISE = 2.5  # Standard errors, which one run in 160 exceeds when p = q.
_LAZY = 0.5
_ROWS = 6000  # For the layers, the inputs and the overlap of modes, which need no more.
_PASSES = 10  # Over the rows, for the layers' path integral and the inputs.
_LISTED_MODES, _SHOWN, _CARRYING = 100, 12, 5


def analyse(run: Run) -> Findings:
    """Divide the statistic on rows not trained on between K_0 and the kernel's movement."""
    held_out, time, cost, budget = run.held_out, run.times[-1], run.cost, run.budget()
    rows = affordable(run.trained, untrained_rows(run.test, run.population))
    most = budget.fit("held-out rows", len(held_out), cost.scores(1), least=16, share=0.3)
    held_out = balanced(held_out, most) if most < len(held_out) else held_out
    kernels = 4 * cost.kernel(len(rows), min(len(rows), CURRENT_LANDMARKS))
    each = _PASSES * cost.step(1) + kernels / len(rows)
    most = budget.fit("rows for the kernels", len(rows), each, least=8)
    rows = rows.head(most)
    statistic, error = held_out_statistic(run.trained, held_out)
    forecast = run.forecast()
    zero_time = theory.zero_time_statistic(forecast.eigenvalues, forecast.energies, time).item()
    share = min(max(zero_time / statistic, 0.0), 1.0) if statistic > 0 else 0.0
    learned = statistic > _NOISE * error
    values: dict[str, Any] = {
        "regime": ("lazy" if share >= _LAZY else "rich") if learned else "none",
        "lazy_share": share,
        "statistic": statistic,
        "standard_error": error,
        "rows": len(held_out),
        "zero_time": zero_time,
        "rejected": run.result.reject,
        "departure": run.departure(),
    }
    try:
        values["detection_time"] = measured_crossing(run, run.threshold(None))
    except InputError:  # A network that gives all rows one score has no threshold.
        values["detection_time"] = math.inf

    like = next(run.trained.parameters())
    initial = run.initial().to(like.dtype).to(like.device)
    before, after = (current_modes(network, rows) for network in (initial, run.trained))
    lost, gained = (
        theory.zero_time_statistic(f.eigenvalues, f.energies, time) for f in (before, after)
    )
    values["current_kernel"] = zero_time + (gained - lost).item()
    few = rows.head(_ROWS)
    parts = statistic_by_layer(initial, run.trained, rows)
    tables: dict[str, Columns] = {
        "layers": {
            "layer": list(parts),
            "statistic": [whole for whole, _ in parts.values()],
            "by_initial_kernel": [linear for _, linear in parts.values()],
        },
        "modes": _modes(before, after, few, time),
    }
    if few.rows.is_floating_point():
        tables["columns"] = _columns(run, run.trained, few)
        if few.rows.ndim > 2:
            values["row_shape"] = list(few.rows.shape[1:])
    if run.spectra:
        tables["spectrum"] = run.spectra
    return Findings(values | budget.account(), tables)


def _modes(before: theory.Forecast, after: theory.Forecast, rows: Samples, time: float) -> Columns:
    """The leading modes v of the last kernel, each beside ⟨v, K_0 v⟩."""
    old, new = (each.eigenfunctions(rows.rows).cpu().double() for each in (before, after))
    new, count = new[:, :_LISTED_MODES], min(_LISTED_MODES, new.shape[1])
    root = rows.measure.sqrt()[:, None]
    # On these rows the modes are orthonormal only roughly, which would add K_0's top to each.
    old, new = (torch.linalg.qr(root * each).Q for each in (old, new))
    eigenvalues, energies = after.eigenvalues[:count], after.energies[:count]
    return as_columns(
        {
            "mode": torch.arange(1, count + 1),
            "eigenvalue": eigenvalues,
            "initial_eigenvalue": before.eigenvalues @ (old.T @ new).square(),
            "statistic": -torch.expm1(-time * eigenvalues) * energies,
        }
    )


def _columns(run: Run, network: nn.Module, rows: Samples) -> Columns:
    """Each column's share of `input_sensitivity`, largest first. A pixel is one column."""
    sizes = input_sensitivity(network, rows.rows)
    sizes = sizes.sum(0) if sizes.ndim == 3 else sizes
    names = [",".join(map(str, place)) for place in np.ndindex(*sizes.shape)]
    if isinstance(source := run.protocol.source, Tabular) and source.columns:
        names = [each.name for each in source.columns.columns for _ in range(each.width)]
    shares = pd.Series(sizes.flatten().numpy()).groupby(names, sort=False).sum()
    shares = (
        (shares / shares.sum()).fillna(1 / len(shares)).sort_values(ascending=False, kind="stable")
    )
    return {"column": shares.index.tolist(), "share": shares.tolist()}


def summary(findings: Findings) -> str:
    """The regime and its evidence, for the top of the report."""
    values = findings.values
    measured = f"{values['statistic']:.3g} ± {values['standard_error']:.1g}"
    on = f"on {values['rows']:,} rows that it never trained on"
    if values["regime"] == "none":
        luck = ", so the rejection is narrow or luck" * values["rejected"]
        side = (
            "within noise of zero"
            if values["statistic"] > -_NOISE * values["standard_error"]
            else "below zero"
        )
        return (
            f"Nothing was learned: the network's statistic {on} is {measured}, {side}{luck}. "
            "Its kernel may still drift, as it does when the samples are alike."
        )
    lead = (
        f"This is a {values['regime']} run: of a statistic of {measured} {on}, the initial kernel "
        f"accounts for {values['zero_time']:.2g}, or {values['lazy_share']:.0%}."
    )
    last = f"{values['current_kernel']:.2g}"
    if values["regime"] == "lazy":
        why = "The kernel already held the difference, so little had to be learned as features."
    elif (
        values["current_kernel"] - values["zero_time"]
        > (values["statistic"] - values["zero_time"]) / 2
    ):
        why = f"Training turned the kernel towards the difference until it reached {last}"
        why += f"{_leading(findings)}."
    else:
        why = f"Nor does the last kernel, at {last}, account for it in this time."
    if values["departure"]:
        why += f" That share is for plain gradient descent, but here {values['departure']}."
    return f"{lead} {why}"


def _leading(findings: Findings) -> str:
    """The columns with over twice an even share of the sensitivity, if they are few."""
    table = findings.tables.get("columns")
    if not table or "row_shape" in findings.values:
        return ""
    shares = np.array(table["share"])
    count = int((shares > 2 / len(shares)).sum())
    if not 0 < count <= 4:
        return ""
    names = " and ".join(repr(name) for name in table["column"][:count])
    share = f"{shares[:count].sum():.0%} of the network's sensitivity"
    return f", with {share} in column{'s' * (count > 1)} {names}"


def panels(findings: Findings, metrics: pd.DataFrame) -> Iterator[Panel]:
    yield _kernels(findings, metrics)
    noise = " Nothing was learned here, so this shows noise." * (
        findings.values["regime"] == "none"
    )
    if "columns" in findings.tables:
        yield _inputs(findings, noise)
    yield _layers(findings, noise)
    yield _growth(findings, noise)


def _kernels(findings: Findings, metrics: pd.DataFrame) -> Panel:
    values = findings.values
    figure, axes = canvas(TIME, "statistic T", width=10)
    measured, name = measured_statistic(metrics)
    curve(axes, metrics["time"], measured, f"measured, on {name} rows", color=GREEN)
    end = [metrics["time"].max()]
    for key, label, colour, marker in [
        ("current_kernel", "the kernel at that time, Kₜ", PURPLE, {"marker": "o"}),
        ("zero_time", "the initial kernel, K₀", ORANGE, {}),
    ]:
        logged = metrics.get(f"theory/{key}", pd.Series(dtype=float))
        times, points = (metrics["time"], logged) if logged.notna().any() else (end, [values[key]])
        curve(axes, times, points, label, color=colour, linewidth=2, markersize=5, **marker)
    margin = _NOISE * values["standard_error"]
    axes.axhspan(-margin, margin, color=GREY, alpha=0.2, linewidth=0, label="noise at the end")
    legend(axes, columns=4)
    caption = (
        "Each kernel's curve is the statistic T̄(t) that it would reach by time t if frozen. "
        "In a lazy run the measured curve follows K₀; in a rich one it leaves K₀ behind, with Kₜ; "
        "and with nothing to learn, all stay near zero. Kₜ has seen the training labels, so it "
        "explains this run and predicts no other."
    )
    return Panel("Which kernel explains the statistic", caption, figure, wide=True)


def _inputs(findings: Findings, noise: str) -> Panel:
    table, shape = findings.tables["columns"], findings.values.get("row_shape", [])
    caption = (
        "The share of the score's squared gradient, in units of each input's own spread. It says "
        f"what the network uses, which is not all that differs.{noise}"
    )
    if len(shape) in (2, 3):
        image = np.zeros(shape[-2:])
        image[tuple(np.array([name.split(",") for name in table["column"]], dtype=int).T)] = table[
            "share"
        ]
        figure, axes = canvas("pixel", "pixel")
        axes.grid(False)
        figure.colorbar(axes.imshow(image, cmap="magma", vmin=0), label="share")
        return Panel("Which pixels the network uses", caption, figure)
    names, shares = table["column"][:_SHOWN], table["share"][:_SHOWN]
    figure, axes = canvas("share of the sensitivity", "column")
    axes.barh(range(len(names)), shares, color=GREY if noise else BLUE)
    axes.axvline(
        1 / len(table["column"]), color=INK, linewidth=1, linestyle=":", label="an even share"
    )
    axes.set_yticks(range(len(names)), [printable(name, 24) for name in names], parse_math=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.invert_yaxis()
    legend(axes)
    return Panel("Which columns the network uses", caption, figure)


def _layers(findings: Findings, noise: str) -> Panel:
    table = findings.tables["layers"]
    figure, axes = canvas("part of the statistic", "layer")
    places = np.arange(len(table["layer"]))
    axes.barh(places - 0.2, table["statistic"], 0.4, color=GREEN, label="in all")
    axes.barh(places + 0.2, table["by_initial_kernel"], 0.4, color=ORANGE, label="through K₀")
    axes.set_yticks(places, list(map(layer_label, table["layer"])), parse_math=False)
    axes.locator_params(axis="x", nbins=5)
    axes.invert_yaxis()
    legend(axes)
    caption = (
        "What each layer's change of weights added to the statistic on rows not trained on, and "
        f"what the same change would have added with the kernel frozen.{noise}"
    )
    return Panel("Which layers made it", caption, figure)


def _growth(findings: Findings, noise: str) -> Panel:
    modes = pd.DataFrame(findings.tables["modes"])
    modes = modes[modes["initial_eigenvalue"] > 0]
    figure, axes = canvas("its strength in K₀, ⟨v, K₀v⟩", "eigenvalue in the last kernel", log="xy")
    carrying = modes.index.isin(modes.nlargest(0 if noise else _CARRYING, "statistic").index)
    for chosen, colour, size, label in [
        (~carrying, GREY, 10, "a mode v"),
        (carrying, RED, 45, "adding most to the statistic"),
    ]:
        if len(some := modes[chosen]):
            axes.scatter(some["initial_eigenvalue"], some["eigenvalue"], size, colour, label=label)
    ends = [modes["eigenvalue"].min(), modes["eigenvalue"].max()]
    axes.plot(ends, ends, color=INK, linewidth=0.8, linestyle=":")
    legend(axes, columns=2)
    grown, lead = modes[carrying], ""
    if len(grown):
        factors = grown["eigenvalue"] / grown["initial_eigenvalue"]
        lead = (
            f"The {len(grown)} in red reach a statistic of {grown['statistic'].sum():.2g}, and are "
            f"{factors.min():.1f} to {factors.max():.1f} times as strong as in K₀."
        )
    caption = (
        "The leading modes of the last kernel. One above the dotted line has grown, and is now "
        "learned sooner. Some grow by chance, so growth explains the test only where a mode also "
        f"holds part of the statistic.{noise}"
    )
    return Panel("Which modes grew", caption, figure, lead=lead)
