"""``ntk2st train``: one tracked training run, from config to verdict."""

from functools import cache, partial
from typing import TYPE_CHECKING

from ntk2st import stats
from ntk2st.analyses.run import Run
from ntk2st.errors import DivergenceError
from ntk2st.folder import RunFolder
from ntk2st.methods.split import held_out_test
from ntk2st.networks.scoring import score
from ntk2st.protocol import Protocol
from ntk2st.report import write_report
from ntk2st.result import TwoSampleResult, to_record
from ntk2st.run.analyse import analyse, make_analyses
from ntk2st.run.config import Config, blaming
from ntk2st.run.progress import quiet_lightning
from ntk2st.run.setup import make_protocol, make_tracker, open_folder
from ntk2st.theory.modes import Forecast
from ntk2st.training import check_stable

if TYPE_CHECKING:
    from pytorch_lightning import Trainer

    from ntk2st.module import TwoSampleData, TwoSampleModule


def main(config: Config) -> None:
    """Train, test and report; or, for a finished run, repeat its verdict."""
    folder = open_folder(config)
    try:
        result = folder.read_result() or _train(config, folder)
    except DivergenceError as error:
        write_report(folder.path)
        raise DivergenceError(f"{error}. The metrics so far are in {folder.path}") from None
    if not folder.report.exists():  # Killed just after its verdict.
        write_report(folder.path)
    print(f"{result}\n  folder     {folder.path}")


def _train(config: Config, folder: RunFolder) -> TwoSampleResult:
    protocol, analyses, tracker = make_protocol(config), make_analyses(config), make_tracker(config)
    # Lightning takes seconds to import, which a refusal should not wait for.
    from ntk2st.module import TwoSampleData, TwoSampleModule
    from ntk2st.run.checkpoints import read_checkpoint, saved
    from ntk2st.run.logger import RunLogger
    from ntk2st.run.trainer import make_trainer

    seed = (config["seed"], config["replicate"])
    data = TwoSampleData(protocol.source, protocol.batch_size, *seed)
    network = protocol.network(data.train, data.seed)
    with blaming("model"):
        score(network, data.train.rows[:2])
    module = TwoSampleModule(network, protocol.optimizer, *seed, protocol.loss)
    logger = RunLogger(folder.metrics, tracker)
    with quiet_lightning():
        trainer = make_trainer(config, folder, logger)
        latest = max(saved(folder.checkpoints), default=None)
        step = read_checkpoint(latest)["global_step"] if latest else 0

        if not (config["resume"] and folder.used):
            folder.claim(config)
        folder.report.unlink(missing_ok=True)
        logger.start(step)
        with tracker.running(folder.path, config):
            try:
                trainer.fit(module, datamodule=data, ckpt_path=latest, weights_only=True)
            finally:
                logger.flush()
            result = _test(module, data, protocol.test, trainer.global_step)
            run = Run(
                *(protocol, data.seed, data.train, data.test, data.population),
                *(network.cpu(), trainer.global_step, result, folder.read_metrics()),
                forecast=cache(partial(_forecast, trainer, protocol, data)),
            )
            analyse(analyses, run, folder, tracker)
            folder.write_result(result)
            summary = to_record(result) | {"verdict": result.verdict}
            del summary["null_distribution"]
            tracker.summarise(summary)
            tracker.show(write_report(folder.path))
    return result


def _test(
    module: "TwoSampleModule", data: "TwoSampleData", test: stats.PermutationTest, step: int
) -> TwoSampleResult:
    train, held_out = data.train, data.test
    # The last update is the one that no training step has looked at.
    scores = score(module.network, train.rows).cpu().double()
    check_stable(stats.loss(scores, train.labels, train.balance).item(), step)
    sizes = (train.n_x + held_out.n_x, train.n_y + held_out.n_y)
    return held_out_test(module.network, held_out, test, data.seed, sizes)


def _forecast(trainer: "Trainer", protocol: Protocol, data: "TwoSampleData") -> Forecast:
    """The forecast that the callback made, or would have made."""
    from ntk2st.callbacks import ZeroTimePrediction
    from ntk2st.callbacks.observer import observers_of

    used = [each for each in observers_of(trainer) if isinstance(each, ZeroTimePrediction)]
    callback = used[0] if used else ZeroTimePrediction()
    return callback.forecast or callback.make_forecast(
        protocol.network(data.train, data.seed), data
    )
