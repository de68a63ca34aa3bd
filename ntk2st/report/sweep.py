"""One table and one plot across the jobs of a sweep, with means and intervals over seeds."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ntk2st.errors import InputError
from ntk2st.io.folder import RunFolder, flatten
from ntk2st.power.table import axes_of
from ntk2st.report.page import Page, Panel, table_of, text
from ntk2st.report.plots import TIME, band, canvas, legend
from ntk2st.report.power import read_study
from ntk2st.stats import rate_interval

_NOT_SETTINGS = ("seed", "replicate", "output_dir", "resume", "logger.", "found.")
_MAX_CURVES = 12
_MAX_SETTINGS = 40

Groups = dict[str, list[RunFolder]]


def jobs_in(path: Path) -> list[RunFolder]:
    """The job folders directly inside a folder, in the order of their numbers."""
    found = [config.parent for config in path.glob("*/config.yaml")]
    return [RunFolder(job) for job in sorted(found, key=lambda job: (len(job.name), job.name))]


def sweep_page(jobs: Sequence[RunFolder]) -> tuple[Page, pd.DataFrame]:
    """The page, and its table. Jobs that differ only in their seed make one row."""
    configs = [flatten(job.read_config()) for job in jobs]
    commands = {config["command"] for config in configs}
    if commands not in ({"train"}, {"power"}):
        raise InputError("a sweep's report is of training runs alone, or of power studies alone")
    keys = dict.fromkeys(
        key for config in configs for key in config if not key.startswith(_NOT_SETTINGS)
    )
    varied = [key for key in keys if _varies(key, configs)]
    by_seed: dict[str, dict[object, RunFolder]] = {}
    for job, config in zip(jobs, configs, strict=True):
        label = ", ".join(_setting(key, config[key]) for key in varied if key in config)
        # Two jobs with one setting and one seed are the same job, and count once.
        by_seed.setdefault(label or "all", {})[config["seed"], config.get("replicate")] = job
    groups = {label: list(each.values()) for label, each in by_seed.items()}

    table, plots = _runs(groups) if commands == {"train"} else _studies(groups)
    caption = (
        "Means over seeds, with 95% intervals. A run with no verdict diverged or has not finished, "
        "and is left out of them."
    )
    shown = _in_words(table) if commands == {"train"} else table
    panels = [
        Panel("By setting", caption, table=table_of(shown.to_dict("list")), wide=True),
        *plots,
    ]
    named = ", ".join(varied).replace("method._target_", "method")
    summary = f"The jobs differ in {named or 'their seeds alone'}."
    facts = {"jobs": text(len(jobs)), "settings": text(len(groups))}
    return Page("A sweep.", summary, facts, panels), table


def _varies(key: str, configs: list[dict[str, Any]]) -> bool:
    """Methods have different options, so one of those varies only among the jobs that have it."""
    if not key.startswith("method.") or key == "method._target_":
        return len({str(config.get(key)) for config in configs}) > 1
    pairs = {(config["method._target_"], str(config[key])) for config in configs if key in config}
    return len(pairs) > len(dict(pairs))


def _setting(key: str, value: object) -> str:
    if key == "method._target_":
        return f"method={str(value).removeprefix('ntk2st.methods.')}"
    return f"{key}={value}"


def _runs(groups: Groups) -> tuple[pd.DataFrame, list[Panel]]:
    rows, curves = [], {}
    for label, jobs in groups.items():
        results = {job: result for job in jobs if (result := job.read_result())}
        rejections = sum(result.reject for result in results.values())
        statistics = pd.DataFrame([[result.statistic for result in results.values()]], dtype=float)
        low, high = map(float, rate_interval(rejections, len(results)))
        rows.append(
            {"setting": label, "runs": len(jobs), "no verdict": len(jobs) - len(results)}
            | {
                "rejected": rejections / (len(results) or math.nan),
                "rejected low": low,
                "rejected high": high,
            }
            | {
                f"T_test{name}": value.item()
                for name, value in zip(("", " low", " high"), _interval(statistics), strict=True)
            }
        )
        curves[label] = [job.read_metrics().set_index("time") for job in results]
    names = {"stat/test": "test statistic", "ntk/drift_rel": "relative drift"}
    plots = [
        _plot(
            {label: [log[key] for log in logs if key in log] for label, logs in curves.items()},
            TIME,
            name,
        )
        for key, name in names.items()
    ]
    return pd.DataFrame(rows), [panel for panel in plots if panel.figure]


def _in_words(table: pd.DataFrame) -> pd.DataFrame:
    """The table of runs for the page, where a share beside counts would read as a count."""
    verdicts = table["runs"] - table["no verdict"]
    counts = (table["rejected"].fillna(0) * verdicts).round()
    rejected = [f"{count:,.0f} of {total:,}" for count, total in zip(counts, verdicts, strict=True)]
    names = {"rejected low": "share rejected, low", "rejected high": "share rejected, high"}
    return table.assign(rejected=rejected).rename(columns=names)


def _studies(groups: Groups) -> tuple[pd.DataFrame, list[Panel]]:
    """Studies that differ only in their seed pool their replicates."""
    tables, (figure, axes) = [], canvas("epoch", "power")
    for label, jobs in groups.items():
        table = pd.concat([read_study(job).table for job in jobs])
        if table.empty:
            continue
        axes_used = axes_of(table)
        pooled = _pooled(table, [*axes_used, "epoch"])
        cells = pooled.groupby(axes_used, dropna=False)
        for key, cell in cells:
            where = "".join(
                f", {axis} {text(value)}" for axis, value in zip(axes_used, key, strict=True)
            )
            if len(axes.lines) < _MAX_CURVES:
                band(
                    axes,
                    cell["epoch"],
                    cell["power"],
                    cell["low"],
                    cell["high"],
                    label + where * (len(cells) > 1),
                )
        tables.append(
            pd.concat(
                [pd.Series(label, cells.tail(1).index, name="setting"), cells.tail(1)], axis=1
            )
        )
    legend(axes, columns=2)
    plots = (
        [Panel("Power against epoch", "With exact 95% intervals.", figure)] if axes.lines else []
    )
    if not tables:
        return pd.DataFrame(), plots
    table = pd.concat(tables)
    return table, [_by_setting(table), *plots]


def _by_setting(table: pd.DataFrame) -> Panel:
    """Every setting side by side, whether or not its method has epochs."""
    shown = table.head(_MAX_SETTINGS)
    varied = [axis for axis in axes_of(shown.drop(columns="setting")) if shown[axis].nunique() > 1]
    labels = [
        ", ".join([row["setting"], *(f"{axis} {text(row[axis])}" for axis in varied)])
        for row in shown.to_dict("records")
    ]
    figure, axes = canvas("power", "", width=10)
    figure.set_figheight(1 + 0.3 * max(len(shown), 3))
    errors = [shown["power"] - shown["low"], shown["high"] - shown["power"]]
    axes.errorbar(shown["power"], range(len(shown)), xerr=errors, fmt="o", capsize=3)
    axes.set_yticks(range(len(shown)), [label[:70] for label in labels], parse_math=False)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(shown) - 0.5, -0.5))
    caption = "After the last epoch, with exact 95% intervals."
    if len(shown) < len(table):
        caption += f" These are the first {len(shown)} rows of the table."
    return Panel("Power by setting", caption, figure, wide=True)


def _pooled(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rates of several studies' tables, over all their replicates together."""
    rates = [rate for rate in ("power", "level") if rate in table]
    counts = table.assign(**{rate: (table[rate] * table["replicates"]).round() for rate in rates})
    pooled = counts.groupby(keys, dropna=False)[["replicates", "diverged", *rates]].sum(min_count=1)
    for rate, prefix in zip(rates, ("", "level_"), strict=False):
        interval = rate_interval(pooled[rate], pooled["replicates"])
        pooled[rate] = pooled[rate] / pooled["replicates"]
        pooled[f"{prefix}low"], pooled[f"{prefix}high"] = interval
    return pooled.reset_index()


def _plot(curves: dict[str, list[pd.Series]], x_label: str, name: str) -> Panel:
    figure, axes = canvas(x_label, name)
    for label, series in list(curves.items())[:_MAX_CURVES]:
        if series:
            # A skipped step repeats a time.
            frame = pd.concat([each.groupby(level=0).last() for each in series], axis=1).dropna()
            band(axes, frame.index, *_interval(frame), label)
    legend(axes, columns=2 if max(map(len, curves)) < 26 else 1)
    caption = "The mean over the seeds that finished, with its 95% interval."
    return Panel(name.capitalize(), caption, figure if axes.lines else None)


def _interval(frame: pd.DataFrame) -> tuple[Any, Any, Any]:
    """Each row's mean, and the ends of its Student interval; NaN for a single value."""
    n = frame.shape[1]
    margin = stdtrit(n - 1, 0.975) * frame.std(axis=1) / math.sqrt(n) if n > 1 else np.nan
    mean = frame.mean(axis=1)
    return mean, mean - margin, mean + margin
