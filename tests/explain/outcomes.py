"""Results whose verdict and effect are made up, so that wording and drawing are tested alone."""

import numpy as np
import pandas as pd

from ntk2st.data.pooled import Pooled
from ntk2st.explain.explainer import Explainer
from ntk2st.explain.outcome import Outcome
from ntk2st.io.tables import Table
from ntk2st.result import EffectSize, TwoSampleResult
from ntk2st.seeding import Seed

MARKUP = '<img src=/leak onerror="alert(1)"> $\\frac{$'
ESCAPE = "\x1b]0;title\x07\x1b[2J\r\n\u202e"
LARGE = EffectSize(0.8, 0.75, 0.85)


def pooled(x, y):
    column = pd.Series(np.concatenate([x, y]))
    return column if column.dtype.kind in "fM" else column.astype("category")


def rows_of(columns, names=("x", "y")):
    """``columns`` maps each name to its values in both samples."""
    frame = pd.DataFrame({name: pooled(*samples) for name, samples in columns.items()})
    n_x = len(next(iter(columns.values()))[0])
    lines = np.concatenate([np.arange(n_x), np.arange(len(frame) - n_x)]) + 2
    return Pooled.of(Table(frame, n_x, names, lines=lines), Seed(0))


def explained(columns, pvalue=0.001, names=("x", "y")):
    rows = rows_of(columns, names)
    return Explainer(rows, rows, Seed(0), 0.05, pvalue)


def outcome_of(columns, pvalue=0.001, effect=LARGE, names=("x", "y"), warnings=(), **known):
    explainer = explained(columns, pvalue, names)
    made_up = {"effect_size": effect, "typical_rows": ((1, 0), (0,)), "changed_share": 0.0}
    vars(explainer).update(made_up | known)
    table = explainer.whole.table
    result = TwoSampleResult(
        *("auto", 4.0, pvalue, 0.05, table.n_x, table.n_y, 0),
        null_distribution=np.random.default_rng(0).normal(size=99),
        part="columns",
        warnings=warnings,
        _explanation=explainer,
    )
    return Outcome(result)


def hostile():
    """Markup and escape sequences wherever a user's words appear, and a pair to scatter."""
    steps = np.linspace(0, 1, 100)
    labels = np.repeat(["$x^$", "名前"], 50)
    columns = {
        MARKUP: (steps, steps[::-1]),
        f"$a_b${ESCAPE}": (labels, labels),
        "W" * 300: ([MARKUP, "plain"] * 50, [ESCAPE, "plain"] * 50),
        f"<b>{MARKUP}": (np.sin(99 * steps**2), 1 + np.sin(77 * steps**2)),
    }
    names = (MARKUP + "w" * 200, ESCAPE + "\udcff")
    return outcome_of(columns, names=names, warnings=(MARKUP + ESCAPE,))
