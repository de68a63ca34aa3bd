"""``report.html``, drawn from what a folder has stored. Nothing here trains or tests."""

from pathlib import Path

from ntk2st.folder import RunFolder, write_text


def write_report(path: Path) -> Path:
    """Draw the report of the folder at ``path``, finished or not, and return where it is."""
    from ntk2st.report.page import render
    from ntk2st.report.run import run_page

    folder = RunFolder(path)
    write_text(folder.report, render(run_page(folder)))
    return folder.report
