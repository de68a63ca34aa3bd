"""The report of one training run."""

from collections.abc import Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.io.folder import RunFolder
from ntk2st.report.page import Page, Panel, as_yaml, table_of
from ntk2st.report.plots import TIME, canvas, curve, legend, null_histogram
from ntk2st.result import TwoSampleResult


def page(folder: RunFolder) -> Page:
    """The verdict, if there is one yet, and the curves so far."""
    config, result, metrics = folder.read_config(), folder.read_result(), folder.read_metrics()
    settings = as_yaml(config)
    steps = {"steps": f"{int(metrics['step'].max()):,}"} if len(metrics) else {}
    panels = _curve_panels(metrics)
    for name, section in config.get("theory", {}).items():
        if findings := folder.read_findings(name):
            panels += panels_of(name, section, findings, metrics)
    if result is None:
        summary = (
            "This run is still going, was interrupted or diverged, so it has no p-value. "
            "The curves show how far it came."
        )
        return Page("No verdict.", summary, steps, panels, settings)
    facts = {
        "p-value": f"{result.pvalue:.4g}",
        "level": f"{result.alpha:g}",
        "test statistic": f"{result.statistic:.4g}",
        "rows": f"{result.n_x:,} and {result.n_y:,}",
    }
    panels.insert(min(1, len(panels)), _null_panel(result))
    summary = _in_plain_words(result)
    return Page(result.verdict, summary, facts | steps, panels, settings, warnings=result.warnings)


def panels_of(
    name: str, section: dict[str, Any], findings: Findings, metrics: pd.DataFrame
) -> list[Panel]:
    """What an analysis found: by the function ``panels`` beside it, or else as a table."""
    if findings.skipped:
        return [Panel(name, f"Skipped: {findings.skipped}.")]
    draw = None
    with suppress(ImportError, AttributeError, ValueError):
        draw = resolve_name(f"{section['_target_'].rpartition('.')[0]}:panels")
    if draw and section["_target_"].endswith(".analyse"):
        return list(draw(findings, metrics))
    values = findings.values
    return [Panel(name, "", table=table_of({"name": list(values), "value": list(values.values())}))]


def _null_panel(result: TwoSampleResult) -> Panel:
    null = result.null_distribution
    caption = (
        f"The statistic under {len(null):,} relabellings of the tested rows. The p-value is the "
        "share of labellings, the true one included, that reach the red mark."
    )
    if result.method == "auto":
        caption = f"The test's strongest part under {len(null):,} relabellings of the rows."
    return Panel("Against chance", caption, null_histogram(null, result.statistic))


def _in_plain_words(result: TwoSampleResult) -> str:
    chance = (
        "If both samples came from one distribution, the test would tell them apart "
        f"this well with probability {result.pvalue:.3g}."
    )
    if not result.can_reject:
        return "Its p-value says nothing about the samples: none could have reached the level."
    if result.reject:
        return f"{chance} That is within the level of {result.alpha:g}, so the test rejects."
    return (
        f"{chance} That is above the level of {result.alpha:g}. It does not show that the "
        "distributions are the same: more rows or more training might find a difference."
    )


def _curve_panels(metrics: pd.DataFrame) -> list[Panel]:
    statistics = {
        "stat/train": "train",
        "stat/test": "test",
        "stat/pop": "population",
        "theory/zero_time": "zero-time NTK",
    }
    drifts = {"ntk/drift_op": "operator", "ntk/drift_fro": "Hilbert–Schmidt"}
    panels = [
        _against_time(
            metrics,
            statistics,
            "statistic T",
            "Statistics",
            "The mean score on the first sample minus that on the second. The test and population "
            "curves rise only if the samples differ; the training curve also rises by overfitting.",
        ),
        _against_time(
            metrics,
            drifts,
            "drift ‖Kₜ − K₀‖",
            "Kernel drift",
            "How far the neural tangent kernel has moved, as an operator on L²(p + q). Where the "
            "two norms are close, the change lies mostly along one function.",
        ),
        _against_time(
            metrics,
            {"ntk/drift_rel": None},
            "‖Kₜ − K₀‖ / ‖K₀‖",
            "Relative drift",
            "Near 0 the network acts as a fixed kernel method, which is what the theory describes. "
            "Towards 1 it has learned features of its own.",
        ),
        _against_time(
            metrics,
            {"loss": None},
            "loss",
            "Loss",
            "The squared loss on the whole training sample, which is 1 for the zero function.",
        ),
    ]
    return [panel for panel in panels if panel]


def _against_time(
    metrics: pd.DataFrame, names: Mapping[str, str | None], quantity: str, title: str, caption: str
) -> Panel | None:
    figure, axes = canvas(TIME, quantity)
    for key, label in names.items():
        if key in metrics:
            curve(axes, metrics["time"], metrics[key], label)
    legend(axes, columns=4)
    return Panel(title, caption, figure) if axes.lines else None
