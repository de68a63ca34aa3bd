"""Results that are made up, so that their wording and drawing can be tested alone."""

import numpy as np
import pandas as pd

from ntk2st.explain.outcome import Outcome
from ntk2st.io.tables import Table
from ntk2st.result import EffectSize, Explanation, TwoSampleResult

MARKUP = '<img src=/leak onerror="alert(1)"> $\\frac{$'
ESCAPE = "\x1b]0;title\x07\x1b[2J\r\n\u202e"
LARGE = EffectSize(0.8, 0.75, 0.85)


def pooled(x, y):
    column = pd.Series(np.concatenate([x, y]))
    return column if column.dtype.kind in "fM" else column.astype("category")


def outcome_of(columns, scores=None, pvalue=0.001, effect=LARGE, names=("x", "y"), warnings=()):
    """``columns`` maps each name to its values in both samples; each scores 9 unless told."""
    frame = pd.DataFrame({name: pooled(*samples) for name, samples in columns.items()})
    n_x = len(next(iter(columns.values()))[0])
    lines = np.concatenate([np.arange(n_x), np.arange(len(frame) - n_x)]) + 2
    table = Table(frame, n_x, names, lines=lines)
    explanation = Explanation(scores or dict.fromkeys(columns, 9.0), effect, ((1, 0), (0,)))
    result = TwoSampleResult(
        *("auto", 4.0, pvalue, 0.05, table.n_x, table.n_y, 0),
        null_distribution=np.random.default_rng(0).normal(size=99),
        part="columns",
        warnings=warnings,
        _explain=lambda: explanation,
    )
    return Outcome(table, result, "row")


def hostile():
    """Markup and escape sequences wherever a user's words appear, and a pair to scatter."""
    steps = np.linspace(0, 1, 100)
    columns = {
        MARKUP: (steps, steps[::-1]),
        f"$a_b${ESCAPE}": (["$x^$", "名前"] * 50, ["$x^$", "名前"] * 50),
        "W" * 300: ([MARKUP, "plain"] * 50, [ESCAPE, "plain"] * 50),
    }
    names = (MARKUP + "w" * 200, ESCAPE + "\udcff")
    return outcome_of(columns, names=names, warnings=(MARKUP + ESCAPE,))
