"""``ntk2st train``: one tracked training run, from config to verdict."""

from ntk2st.errors import DivergenceError
from ntk2st.report import write_report
from ntk2st.run.analyse import make_analyses
from ntk2st.run.cluster import joined
from ntk2st.run.config import Config
from ntk2st.run.setup import fingerprint, make_protocol, make_tracker, open_folder


def main(config: Config) -> None:
    """Train, test and report; or, for a finished run, repeat its verdict."""
    protocol, analyses, tracker = make_protocol(config), make_analyses(config), make_tracker(config)
    config["found"] = fingerprint(protocol)
    with joined(config) as cluster:
        folder = cluster.from_first(lambda: open_folder(config))
        if cluster.from_first(folder.read_result) is None:
            # Lightning takes seconds to import, which a refusal should not wait for.
            from ntk2st.run.training_job import TrainingJob

            try:
                TrainingJob(config, protocol, folder, tracker).run(cluster, analyses)
            except DivergenceError as error:
                if cluster.is_first:
                    write_report(folder.path)
                raise DivergenceError(f"{error}. The metrics so far are in {folder.path}") from None
    if cluster.is_first:
        if not folder.report.exists():  # Killed just after its verdict.
            write_report(folder.path)
        print(f"{folder.read_result()}\n  folder     {folder.path}")
