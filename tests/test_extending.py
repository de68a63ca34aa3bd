"""The examples of docs/extending.md, written to a user's folder and run as the page says."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from ntk2st.cli import main
from tests.helpers import ROOT

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "extending.md").read_text("utf-8")


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, content in re.findall(r"```(?:py|yaml)\n# (\S+)\n(.*?)```", PAGE, re.S):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")
    return [shlex.split(line)[1:] for line in re.findall(r"^ntk2st .*", PAGE, re.M)]


def test_a_method_is_one_python_file_and_one_yaml_file(commands, undrawn):
    assert main([*commands[0], "logger=none", "output_dir=study"]) == 0
    (row,) = pd.read_csv("study/power.csv").itertuples()
    assert row.level_low < 0.05 < 0.5 < row.power


def test_so_is_an_analysis(commands, undrawn):
    assert main([*commands[1], "logger=none", "callbacks=none", "output_dir=run"]) == 0
    page = Path("run/report.html").read_text("utf-8")
    assert re.search(r"<h2>Held-out accuracy</h2>.*?gets 0\.[5-9]\d* of", page, re.S)
