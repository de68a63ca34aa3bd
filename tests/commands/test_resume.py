import os
import signal
from functools import cache

import numpy as np
import pytest
from pytorch_lightning import Callback
from torch import nn

from ntk2st import antisymmetric
from ntk2st.cli import main
from tests.helpers import QUIET, SMALL, contents, result

pytestmark = pytest.mark.usefixtures("unreported")


def with_dropout(shape, width, **_):
    return antisymmetric(nn.Sequential(nn.Linear(*shape, width), nn.Dropout(), nn.Linear(width, 1)))


class Signal(Callback):
    at = None

    def on_train_batch_start(self, trainer, *_):
        if Signal.at and trainer.global_step + 1 == Signal.at[0]:
            os.kill(os.getpid(), Signal.at[1])


OPTIONS = (
    "optimizer=adam",
    "trainer.max_epochs=3",
    f"+callbacks.signal._target_={__name__}.Signal",
)


@pytest.fixture
def stopped(train, monkeypatch):
    def run(step, *overrides, number=signal.SIGTERM):
        with monkeypatch.context() as patch:
            patch.setattr(Signal, "at", (step, number))
            return train(*OPTIONS, *overrides, status=128 + number)

    return run


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The folder of a run that was never stopped, made once for each set of overrides."""

    @cache
    def run(*overrides):
        folder = tmp_path_factory.mktemp("unbroken")
        assert main(["train", *SMALL, *OPTIONS, *overrides, f"output_dir={folder}"]) == 0
        return folder

    return run


def assert_same_run(folder, other):
    assert (folder / "metrics.csv").read_text("utf-8") == (other / "metrics.csv").read_text("utf-8")
    assert result(folder) == result(other)


@pytest.mark.parametrize("step", [1, 4, 5, 7, 15])
def test_a_stopped_run_resumes_to_the_unbroken_curves(train, stopped, unbroken, step):
    model = f"model._target_={__name__}.with_dropout"
    folder = stopped(step, model, number=signal.SIGINT if step == 7 else signal.SIGTERM)
    assert not (folder / "result.json").exists()
    train(*OPTIONS, model, "resume=true")
    assert_same_run(folder, unbroken(model))


@pytest.mark.parametrize("lost", [1, 2])
def test_rows_past_the_last_checkpoint_are_not_doubled(train, stopped, unbroken, lost):
    folder = stopped(8)
    for checkpoint in sorted((folder / "checkpoints").iterdir())[-lost:]:
        checkpoint.unlink()
    with (folder / "metrics.csv").open("a", encoding="utf-8") as file:
        file.write("9,0.00")
    train(*OPTIONS, "resume=true")
    assert_same_run(folder, unbroken())


def test_a_truncated_checkpoint_is_named_and_nothing_is_damaged(train, stopped, capsys):
    folder = stopped(8)
    latest = max((folder / "checkpoints").iterdir())
    latest.write_bytes(latest.read_bytes()[:1000])
    before = contents(folder)
    train(*OPTIONS, "resume=true", status=2)
    assert latest.name in capsys.readouterr().err
    assert contents(folder) == before


def test_a_run_is_not_resumed_on_a_changed_file(train, tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.arange(20))
    files = (
        *QUIET,
        "data=files",
        f"data.x={tmp_path / 'x.npy'}",
        "data.same=true",
        "callbacks=none",
    )
    (train(base=files) / "result.json").unlink()
    np.save(tmp_path / "x.npy", np.arange(20) + 1)
    train("resume=true", base=files, status=2)
    assert "data_checksum" in capsys.readouterr().err


@pytest.mark.parametrize("stops", [(4, 5), (5, 6), (5, 10), (3, 5, 9), (5, 7, 10, 14), (9, 10, 11)])
def test_several_stops_neither_add_nor_lose_an_epoch(train, stopped, unbroken, stops):
    for step in stops:
        folder = stopped(step, "resume=true", "callbacks=none")
    train(*OPTIONS, "resume=true", "callbacks=none")
    assert_same_run(folder, unbroken("callbacks=none"))


def test_a_callback_cannot_join_a_run_that_has_begun(train, capsys):
    train("callbacks=statistics")
    train("resume=true", status=2)
    assert "it was started with callbacks." in capsys.readouterr().err
