"""The panels of each analysis: a module here for each module of `ntk2st.analyses`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pandas as pd

from ntk2st.findings import Findings
from ntk2st.report.page import Panel, table_of


def panels_of(
    name: str, section: dict[str, Any], findings: Findings, metrics: pd.DataFrame
) -> list[Panel]:
    """Draw what an analysis found. A user's own analysis gets a table of its values."""
    if findings.skipped:
        return [Panel(name, f"Skipped: {findings.skipped}.")]
    drawer = f"{__name__}.{name}"
    own = section["_target_"].startswith(f"ntk2st.analyses.{name}.")
    if own and name.isidentifier() and find_spec(drawer):
        return list(import_module(drawer).panels(findings, metrics))
    values = findings.values
    return [Panel(name, "", table=table_of({"name": list(values), "value": list(values.values())}))]
