"""``report.html``, drawn from what a folder has stored. Nothing here trains or tests."""

from importlib import import_module
from pathlib import Path

from ntk2st.errors import check_choice
from ntk2st.io.folder import RunFolder
from ntk2st.report.page import Page, render
from ntk2st.storage import as_csv, write_text

_COMMANDS = ("train", "power", "spectrum")  # Each has a module here, with a function `page`.


def write_report(path: Path) -> Page:
    """Draw the report of a run, a study or a sweep, finished or not."""
    folder = RunFolder(path)
    if not (path / "config.yaml").exists() and any(path.glob("*/config.yaml")):
        from ntk2st.report.sweep import jobs_in, sweep_page

        page, table = sweep_page(jobs_in(path))
        write_text(path / "sweep.csv", as_csv(table))
    else:
        command = folder.read_config().get("command")
        check_choice(f"the command in {path / 'config.yaml'}", command, _COMMANDS)
        page = import_module(f"{__name__}.{command}").page(folder)
    write_text(folder.report, render(page))
    return page
