"""``report.html``, drawn from what a folder has stored. Nothing here trains or tests."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ntk2st.errors import InputError, check_choice
from ntk2st.io.folder import RunFolder
from ntk2st.io.runs import jobs_in
from ntk2st.storage import as_csv, write_text

if TYPE_CHECKING:
    from ntk2st.report.page import Page

_COMMANDS = ("train", "power", "spectrum")  # Each has a module here, with a function `page`.


def write_report(path: Path, figures: Path | None = None) -> "Page":
    """Draw the report of a run, a study or a sweep, finished or not.

    Args:
        path: Its folder.
        figures: A folder to write each figure to, as a PDF and a CSV file.
    """
    from ntk2st.report.page import render  # Here, so that a printed summary needs no Matplotlib.

    folder = RunFolder(path)
    if figures is not None:
        _check_free(figures, path)
    if not (path / "config.yaml").exists() and (jobs := jobs_in(path)):
        from ntk2st.report.sweep import sweep_page

        page, tables = sweep_page(jobs)
        for name, table in tables.items():
            write_text(path / f"{name}.csv", as_csv(table))
    else:
        command = folder.read_config().get("command")
        check_choice(f"the command in {path / 'config.yaml'}", command, _COMMANDS)
        page = import_module(f"{__name__}.{command}").page(folder)
    write_text(folder.report, render(page))
    if figures is not None:
        from ntk2st.report.figures import write_figures

        write_figures(page, figures)
    return page


def _check_free(figures: Path, path: Path) -> None:
    """The numbers of a figure called Spectrum would take the place of a run's ``spectrum.csv``."""
    remedy = f"name a folder of their own, such as {path / 'figures'}"
    if figures.exists() and not figures.is_dir():
        raise InputError(f"--figures {figures} is a file; {remedy}")
    if (figures / "config.yaml").exists() and any(
        (figures / name).exists() for name in ("metrics.csv", "power.csv", "spectrum.csv")
    ):
        raise InputError(
            f"--figures {figures} holds a run, whose tables they could replace; {remedy}"
        )
