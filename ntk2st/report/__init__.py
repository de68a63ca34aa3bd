"""``report.html``, drawn from what a folder has stored. Nothing here trains or tests."""

from pathlib import Path
from typing import TYPE_CHECKING

from ntk2st.folder import RunFolder, write_text

if TYPE_CHECKING:
    from ntk2st.report.page import Page


def write_report(path: Path) -> "Page":
    """Draw the report of the folder at ``path``, finished or not."""
    from ntk2st.report.page import render
    from ntk2st.report.run import run_page

    folder = RunFolder(path)
    page = run_page(folder)
    write_text(folder.report, render(page))
    return page
