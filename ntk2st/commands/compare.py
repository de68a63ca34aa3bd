"""Read, test, print."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ntk2st.api import compare
from ntk2st.commands.flags import METHOD_FILES, Options
from ntk2st.data.strata import stratified
from ntk2st.errors import InputError
from ntk2st.explain.outcome import Kind, Outcome
from ntk2st.io.tables import read_table
from ntk2st.io.tables.table import Table
from ntk2st.methods import Method
from ntk2st.methods.base import as_method
from ntk2st.methods.permutations import PermutationTest
from ntk2st.networks.isolation import as_device
from ntk2st.report.summary import as_record, as_text
from ntk2st.seeding import Seed
from ntk2st.terminal import printable, show


def run(options: Options, record: dict[str, Any]) -> int:
    """Do what was asked, and return 1 if ``--check`` found a difference, or else 0.

    With ``--json`` the answer goes into ``record``, for the caller to print with any error.
    """
    method, device = _method(options.method), as_device(options.device)
    with _status("Reading"):
        table, kind = _read(options)
    with _status(f"Testing {table.n_x:,} against {table.n_y:,} {kind}s"):
        test = PermutationTest(options.alpha, options.permutations)
        table, seed = stratified(table, options.given), Seed(options.seed)
        outcome = Outcome(compare(table, method, test, seed, device, options.tolerance), kind)
    with _status("Measuring the difference"):
        record |= as_record(outcome) if options.json else {}
        told = "" if options.json else as_text(outcome)
    try:
        if options.report:
            with _status("Drawing the report"):
                from ntk2st.report.comparison import write_page

                write_page(outcome, options.report.resolve())
            told += f"\n\nReport: {printable(str(options.report))}"
    finally:  # A report that fails costs no verdict.
        if not options.json:
            show(told)
    if options.check and not outcome.result.can_reject:
        raise InputError(f"--check could never fail. {outcome.result.warnings[0]}")
    return int(options.check and outcome.result.reject)


def _method(name: str) -> Method:
    if not name.endswith(METHOD_FILES):
        return as_method(name)
    from ntk2st.commands.method import from_file

    return from_file(Path(name))


def _read(options: Options) -> tuple[Table, Kind]:
    if options.y and options.has_images:
        from ntk2st.io.image_folders import read_images

        return read_images(options.x, options.y, options.encoder, options.device), "image"
    if options.text is None:
        return _read_table(options), "row"

    from ntk2st.io.text import TEXT, embed_column, read_lines

    if options.y and not options.text:
        lines = read_lines(options.x, options.y, options.encoding)
        return embed_column(lines, TEXT, options.encoder, options.device), "text"
    table, beside = _read_table(options), bool(options.only)
    table = embed_column(table, options.text, options.encoder, options.device, beside)
    return table, "row" if table.features is None else "text"


def _read_table(options: Options) -> Table:
    return read_table(
        options.x,
        options.y,
        by=options.by,
        ignore=options.ignore,
        only=options.only,
        group=options.group,
        given=options.given,
        period=options.period,
        text=options.text,
        decimal=options.decimal,
        dates=options.dates,
        sheet=options.sheet,
        encoding=options.encoding,
    )


def _status(doing: str) -> AbstractContextManager[object]:
    """A line on standard error, if that is a terminal, which is wiped when the block ends."""
    return tqdm(desc=doing, bar_format="{desc}...", disable=None, leave=False)
