"""The page that ``--report`` writes. Its size does not grow with the rows or the columns."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib

from ntk2st.explain.outcome import Outcome
from ntk2st.explain.values import cell
from ntk2st.io.pixels import thumbnail
from ntk2st.report import column_plots
from ntk2st.report.page import Bar, Page, Panel, Picture, TextTable, as_yaml, render
from ntk2st.report.plots import null_histogram
from ntk2st.result import PARTS
from ntk2st.storage import write_text
from ntk2st.terminal import printable

_RANKED = 10
_SHOWN_COLUMNS = 5
_THUMBNAIL = 128
# Labels are the user's text: never formulas, and set by the browser, which has every script.
_STYLE: dict[Any, object] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
}


def write_page(outcome: Outcome, path: Path) -> None:
    """Draw the verdict and its evidence as one HTML file."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        write_text(path, render(_page(outcome)))


def _page(outcome: Outcome) -> Page:
    result, kind = outcome.result, outcome.kind
    facts = {"p-value": f"{result.pvalue:.4g}", "level": f"{result.alpha:g}"}
    if effect := result.effect_size:
        facts["effect size (AUC)"] = f"{effect.auc:.3f} ({effect.low:.3f} to {effect.high:.3f})"
    if outcome.found_by:
        facts["found by"] = outcome.found_by

    size = f"The size of the difference is {outcome.size}." if outcome.size else ""
    sentences = [size if result.reject else outcome.caveat, outcome.separation]
    # Without a rejection, the top columns and the typical rows are those of chance.
    found = [*_ranking(outcome), *_columns(outcome), *_typical(outcome)] if result.reject else []
    settings = {
        "method": result.method,
        "alpha": result.alpha,
        "permutations": len(result.null_distribution),
        "seed": result.seed,
    }
    counts = zip(outcome.names, (result.n_x, result.n_y), strict=True)
    return Page(
        result.verdict,
        " ".join(filter(None, sentences)),
        facts,
        [*found, _null(outcome)],
        as_yaml(settings),
        samples=[f"{name} ({count:,} {kind}s)" for name, count in counts],
        warnings=outcome.warnings,
    )


def _null(outcome: Outcome) -> Panel:
    result = outcome.result
    caption = (
        f"The statistic under {len(result.null_distribution):,} shuffles of the samples' labels. "
        "The further right the red mark, the less chance can explain it."
    )
    if result.method == "auto":
        caption += (
            f" This is the test's strongest part ({PARTS[result.part]}); "
            "the p-value allows for having tried several."
        )
    figure = null_histogram(result.null_distribution, result.statistic)
    return Panel("Against chance", caption, figure)


def _ranking(outcome: Outcome) -> Iterator[Panel]:
    scores = list(outcome.result.importances.items())
    if len(scores) < 2:
        return
    full = max(scores[0][1], outcome.noise)
    bars = [
        Bar(printable(name, 60), [score / full], [f"{score:.1f}"], faint=score < outcome.noise)
        for name, score in scores[:_RANKED]
    ]
    caption = (
        "The evidence in each column, alone or with others, in standard errors. "
        f"Grey bars, under {outcome.noise:.1f}, may be noise."
    )
    if len(scores) > _RANKED:
        caption += f" These are the first {_RANKED} of {len(scores):,} columns."
    lead = "" if outcome.clear else "No column stands out; the first is only the best guess."
    yield Panel("What differs", caption, lead=lead, bars=bars)


def _columns(outcome: Outcome) -> Iterator[Panel]:
    for name, change in outcome.changes.items():
        if name in outcome.joint[:1]:
            yield from _pair(outcome)
        samples, title = outcome.samples(name), printable(name, 120)
        lead = change.replace(" -> ", " → ")
        if column_plots.has_levels(samples):
            bars, hidden = column_plots.level_bars(samples)
            rest = f" Labels that differ less, and are not shown: {hidden:,}." if hidden else ""
            yield Panel(title, f"The share of each sample's rows.{rest}", lead=lead, bars=bars)
        else:
            figure, gathered = column_plots.histogram(samples)
            caption = "The outermost bins also hold the values beyond them." if gathered else ""
            yield Panel(title, caption, figure, lead=lead, bars=column_plots.missing_bars(samples))


def _pair(outcome: Outcome) -> Iterator[Panel]:
    first, second = list(dict.fromkeys([*outcome.joint, *outcome.result.importances]))[:2]
    if figure := column_plots.scatter(outcome.samples(first), outcome.samples(second)):
        caption = (
            "Equally many rows of each sample, drawn at random. Look for places that one colour "
            "has to itself. Far values are drawn at the edge."
        )
        yield Panel(f"{printable(first, 60)} with {printable(second, 60)}", caption, figure)


def _typical(outcome: Outcome) -> Iterator[Panel]:
    caption = f"The {outcome.kind}s least like the other sample: extremes, not a fair draw."
    for side, name in enumerate(outcome.names):
        if not (rows := outcome.typical(side)):
            continue
        title = f"Most typical of {name}"
        if outcome.kind == "image":
            paths = [Path(outcome.table.frame.iat[row, 0]) for row in rows]
            folder = outcome.table.names[side]
            pictures = [
                Picture(printable(str(path.relative_to(folder))), thumbnail(path, _THUMBNAIL))
                for path in paths
            ]
            yield Panel(title, caption, pictures=pictures, sample=side)
        else:
            yield Panel(title, caption, table=_rows(outcome, rows, side), sample=side)


def _rows(outcome: Outcome, rows: list[int], side: int) -> TextTable:
    table = outcome.table
    names = list(outcome.result.importances or table.frame)[:_SHOWN_COLUMNS]
    limit = 300 if outcome.kind == "text" else 40
    if table.lines is None:
        place, numbers = "row", [row - side * table.n_x + 1 for row in rows]
    else:
        place, numbers = "line", list(table.lines[rows])
    return TextTable(
        [place, *(printable(name, 30) for name in names)],
        [
            [str(number), *(cell(table.frame.at[row, name], limit) for name in names)]
            for number, row in zip(numbers, rows, strict=True)
        ],
    )
