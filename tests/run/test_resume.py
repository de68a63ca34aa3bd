import os
import signal

import pytest
from pytorch_lightning import Callback
from torch import nn

from ntk2st import antisymmetric
from tests.helpers import contents, result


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


def assert_same_run(folder, other):
    assert (folder / "metrics.csv").read_text() == (other / "metrics.csv").read_text()
    assert result(folder) == result(other)


@pytest.mark.parametrize("step", [1, 4, 5, 7, 15])
def test_a_stopped_run_resumes_to_the_unbroken_curves(train, stopped, step):
    model = f"model._target_={__name__}.with_dropout"
    folder = stopped(step, model, number=signal.SIGINT if step == 7 else signal.SIGTERM)
    assert not (folder / "result.json").exists()
    train(*OPTIONS, model, "resume=true")
    assert_same_run(folder, train(*OPTIONS, model, name="unbroken"))


@pytest.mark.parametrize("lost", [1, 2])
def test_rows_past_the_last_checkpoint_are_not_doubled(train, stopped, lost):
    folder = stopped(8)
    for checkpoint in sorted((folder / "checkpoints").iterdir())[-lost:]:
        checkpoint.unlink()
    with (folder / "metrics.csv").open("a") as file:
        file.write("9,0.00")
    train(*OPTIONS, "resume=true")
    assert_same_run(folder, train(*OPTIONS, name="unbroken"))


def test_a_truncated_checkpoint_is_named_and_nothing_is_damaged(train, stopped, capsys):
    folder = stopped(8)
    latest = max((folder / "checkpoints").iterdir())
    latest.write_bytes(latest.read_bytes()[:1000])
    before = contents(folder)
    train(*OPTIONS, "resume=true", status=2)
    assert latest.name in capsys.readouterr().err
    assert contents(folder) == before
