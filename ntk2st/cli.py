"""The ``ntk2st`` command. It imports nothing heavy before it knows what is asked."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ntk2st.errors import InputError, InterruptedRun, LostProcess

_HYDRA_COMMANDS = {
    "train": "one tracked training run; takes Hydra overrides, -m for a sweep",
    "power": "a power study: many replicate tests over a grid; takes Hydra overrides",
    "spectrum": "the spectrum of a network's NTK on a set of images; takes Hydra overrides",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0 done, 2 bad input, 128 + a signal."""
    try:
        _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        return _fail(str(error), 2)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    except (InterruptedRun, LostProcess) as error:
        return _fail(str(error), error.status)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def _dispatch(argv: list[str]) -> None:
    if argv and argv[0] in _HYDRA_COMMANDS:
        from ntk2st.experiment import launch

        launch(argv[0], argv[1:])
        return
    arguments = _parser().parse_args(argv)
    if arguments.command == "workspace":
        from ntk2st.workspace import save_workspace

        print(save_workspace(arguments.project))
    else:
        from ntk2st.report import write_report

        write_report(arguments.folder)
        print(arguments.folder / "report.html")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ntk2st", description="Do two samples come from the same distribution?"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)
    report = commands.add_parser(
        "report", help="draw report.html again from a run, a study or a sweep"
    )
    report.add_argument("folder", type=Path)
    workspace = commands.add_parser("workspace", help="save a ready dashboard in a W&B project")
    workspace.add_argument("project", metavar="ENTITY/PROJECT")
    return parser


def _fail(message: str, status: int) -> int:
    print(f"ntk2st: {message}", file=sys.stderr)
    return status
