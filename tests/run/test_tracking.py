import pandas as pd
import wandb

from tests.helpers import SMALL, metrics, python, result, wandb_records


def test_without_an_account_each_job_of_a_sweep_is_an_offline_run(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    done = python("train.py", *SMALL, "logger=wandb", f"output_dir={tmp_path}", "seed=3,4", "-m")
    assert (done.returncode, done.stderr) == (0, "")
    for job, seed in enumerate([3, 4]):
        folder = tmp_path / str(job)
        (records,) = wandb_records(folder)
        history, log = pd.DataFrame(row["item"] for row in records["history"]), metrics(folder)
        pd.testing.assert_frame_equal(history[log.columns], log, check_exact=True)
        config = records["run"][0]["config"]["update"]
        assert (config["seed"], config["model"]["width"]) == (seed, 16)
        summary = {
            key: value for row in records["summary"] for key, value in row.get("update", {}).items()
        }
        assert (summary["pvalue"], summary["reject"]) == (
            result(folder)["pvalue"],
            result(folder)["reject"],
        )
        assert len(records["exit"]) == 1


def test_a_wandb_failure_does_not_stop_training(train, monkeypatch, capsys):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    assert len(metrics(train("logger=wandb"))) == 11
    assert "W&B failed" in capsys.readouterr().err


def test_logging_off_starts_no_run(train):
    assert not (train("logger=none") / "wandb").exists()
