import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ntk2st
from ntk2st.cli import main
from tests.helpers import ROOT, SMALL, metrics, result, wandb_records, warm_python

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]


@pytest.mark.drawn
def test_parallel_jobs_are_runs_of_one_group_and_get_one_report(tmp_path):
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "-m", "logger=wandb")
    jobs = ("callbacks=none", "model.width=4,8", "seed=0,1")
    done = warm_python("train.py", *SMALL, *launcher, *jobs, f"output_dir={tmp_path}")
    assert (done.returncode, done.stderr) == (0, "")
    runs = [records["run"][0] for job in (0, 3) for records in wandb_records(tmp_path / str(job))]
    assert (len({run["run_id"] for run in runs}), len({run["run_group"] for run in runs})) == (2, 1)

    (tmp_path / "sweep.csv").unlink()
    assert main(["report", str(tmp_path)]) == 0
    row = pd.read_csv(tmp_path / "sweep.csv").set_index("setting").loc["model.width=8"]
    values = [result(tmp_path / job)["statistic"] for job in "23"]
    expected = [np.mean(values), *stats.ttest_1samp(values, 0).confidence_interval()]
    assert row[["T_test", "T_test low", "T_test high"]].tolist() == pytest.approx(expected)


def test_a_diverged_job_does_not_stop_the_sweep(train):
    table = pd.read_csv(train("-m", "optimizer.lr=50,0.1", status=2) / "sweep.csv")
    assert table["no verdict"].tolist() == [1, 0]


# Those that change the method are studies, and are run in tests/power/test_methods.py.
ABLATIONS = [
    path
    for path in sorted(ROOT.glob("conf/experiment/ablate_*.yaml"))
    if path.stem not in ("ablate_method", "ablate_parts")
]


@pytest.mark.parametrize("path", ABLATIONS, ids=lambda path: path.stem)
@pytest.mark.usefixtures("unreported")
def test_each_setting_of_an_ablation_trains_differently(path, train):
    base = [option for option in SMALL if "width" not in option]
    table = pd.read_csv(
        train(f"experiment={path.stem}", "seed=0", "callbacks=none", base=base) / "sweep.csv"
    )
    assert table["T_test"].nunique() == len(table) > 1


def test_an_unfinished_job_does_not_count_as_one_that_failed_to_reject(train):
    folder = train("-m", "data=mean", "data.effect=3", "callbacks=none", "seed=0,1")
    (folder / "1" / "result.json").unlink()
    assert main(["report", str(folder)]) == 0
    assert pd.read_csv(folder / "sweep.csv").loc[0, ["no verdict", "rejected"]].tolist() == [1, 1]
    assert ">1 of 1<" in (folder / "report.html").read_text("utf-8")


def test_the_ends_of_lazy_to_rich_are_so_from_one_initial_kernel(train):
    ends = ("model.output_scale=0.03,3.0", "seed=0", "~callbacks.moving_kernel")
    ends += ("callbacks.zero_time.landmarks=400",)
    folder = train("experiment=lazy_to_rich", *ends, base=["logger=none"])
    found = ntk2st.load_runs(folder).rename(columns=lambda name: name.rpartition("/")[2])
    assert found["regime"].tolist() == ["rich", "lazy"]
    assert found["detection_time"][0] < found["detection_time"][1]
    rich, lazy = (metrics(folder / job)[["time", "theory/zero_time"]] for job in "01")
    pd.testing.assert_frame_equal(rich, lazy, rtol=1e-3, atol=1e-5)
