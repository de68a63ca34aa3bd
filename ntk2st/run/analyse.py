"""Apply the chosen analyses to a finished run, and store and log what they find."""

import inspect
import sys
from collections.abc import Callable

from ntk2st.analyses.run import Run
from ntk2st.errors import InputError
from ntk2st.findings import Findings
from ntk2st.folder import RunFolder
from ntk2st.run.config import Config, blaming, factory
from ntk2st.run.progress import progress_bar
from ntk2st.run.tracking import Tracker

Analysis = Callable[[Run], Findings]


def make_analyses(config: Config) -> dict[str, Analysis]:
    """The analyses under ``theory``, by name. An unknown option is refused before training."""
    with blaming("theory"):
        chosen = {name: factory(section) for name, section in config["theory"].items() if section}
        for analysis in chosen.values():
            inspect.signature(analysis.func).bind(None, **analysis.keywords)
    return dict(chosen)


def analyse(analyses: dict[str, Analysis], run: Run, folder: RunFolder, tracker: Tracker) -> None:
    """Run those that the folder does not hold yet. One that fails costs no verdict."""
    with progress_bar(len(analyses), "analysis") as bar:
        for name, analysis in analyses.items():
            bar.set_description(name)
            findings = folder.read_findings(name)
            if findings is None:
                try:
                    findings = analysis(run)
                except Exception as error:
                    reason = str(error) if isinstance(error, InputError) else repr(error)
                    bar.write(f"ntk2st: skipped theory.{name}: {reason}", file=sys.stderr)
                    findings = Findings(skipped=reason)
                folder.write_findings(name, findings)
            prefix = f"theory/{name}/"
            tracker.summarise({prefix + key: value for key, value in findings.values.items()})
            for key, columns in findings.tables.items():
                tracker.table(prefix + key, columns)
            bar.update()
