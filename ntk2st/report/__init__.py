"""``report.html``, drawn from what a folder has stored. Nothing here trains or tests."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ntk2st.errors import check_choice
from ntk2st.folder import RunFolder, write_text

if TYPE_CHECKING:
    from ntk2st.report.page import Page

_COMMANDS = ("train", "spectrum")  # Each has a module here, with a function `page`.


def write_report(path: Path) -> "Page":
    """Draw the report of the folder at ``path``, finished or not."""
    from ntk2st.report.page import render

    folder = RunFolder(path)
    command = folder.read_config().get("command")
    check_choice(f"the command in {path / 'config.yaml'}", command, _COMMANDS)
    page: Page = import_module(f"{__name__}.{command}").page(folder)
    write_text(folder.report, render(page))
    return page
