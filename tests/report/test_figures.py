import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from ntk2st.report import write_report
from ntk2st.report.figures import numbers_of, write_figures
from ntk2st.report.page import Bar, Page, Panel
from ntk2st.report.plots import band, canvas, layer_label
from tests.helpers import metrics
from tests.stored import RELEASED

pytestmark = pytest.mark.usefixtures("undrawn")
NAN = np.nan
DRAWINGS = {
    "line": (lambda a: a.plot([1, 2], [3, NAN]), {"x": [1, 2], "y": [3, NAN]}),
    "rule": (lambda a: a.axhline(0.3), {"y": [0.3, 0.3]}),
    "span": (lambda a: a.axvspan(2, 3), {"x": [2, 3, 3, 2, 2]}),
    "segments": (lambda a: a.vlines([1], 2, 3), {"x": [1, 1], "y": [2, 3]}),
    "scatter": (lambda a: a.scatter([1], [2], c=[5]), {"x": [1], "y": [2], "value": [5]}),
    "bars": (
        lambda a: a.bar(["a", "=b"], [3, 4]),
        {"x": [0, 1], "y": [3, 4], "x_name": ["a", "=b"]},
    ),
    "sideways": (lambda a: a.barh([2], [-3]), {"x": [-3], "y": [2]}),
    "stairs": (lambda a: a.stairs([5], [1, 2]), {"y": [5], "x_low": [1], "x_high": [2]}),
    "band": (
        lambda a: a.fill_between([1, 2, 3], [0, 1, NAN], [4, 6, 8]),
        {"x": [1, 2], "y_low": [0, 1], "y_high": [4, 6]},
    ),
    "error bars": (
        lambda a: a.errorbar([1, 2], [3, 4], [[1, NAN], [2, NAN]], 0.5, capsize=2),
        {"x": [1, 2], "y": [3, 4], "x_low": [0.5, 1.5], "x_high": [1.5, 2.5]}
        | {"y_low": [2, NAN], "y_high": [5, NAN]},
    ),
    "image": (
        lambda a: a.figure.colorbar(a.imshow([[1, 2], [3, NAN]], extent=(0, 4, 0, 2))),
        {"x": [1, 3, 1, 3], "y": [1.5, 1.5, 0.5, 0.5], "value": [1, 2, 3, NAN]},
    ),
    "mesh": (
        lambda a: a.pcolormesh([0, 2], [0, 1, 3], [[7], [8]]),
        {"x": [1, 1], "y": [0.5, 2], "value": [7, 8]},
    ),
    "nothing": (lambda a: a.plot([], []), {}),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_the_numbers_are_those_drawn(name):
    draw, expected = DRAWINGS[name]
    figure = Figure()
    draw(figure.subplots())
    table = numbers_of(figure).drop(columns=["plot", "x_label", "y_label", "series", "kind"])
    np.testing.assert_equal(table.dropna(axis=1, how="all").to_dict("list"), expected)


def test_a_band_goes_by_the_name_of_its_curve():
    figure, axes = canvas("t", "T")
    for name in "ab":
        band(axes, [1, 2], [3, 4], [2, 3], [5, 6], name)
    assert numbers_of(figure).groupby(["series", "kind"]).size().to_dict() == {
        (name, kind): 2 for name in "ab" for kind in ("band", "line")
    }


@pytest.mark.slow
def test_any_panel_is_a_vector_figure_with_a_name_of_its_own(tmp_path):
    figure = Figure()
    DRAWINGS["image"][0](figure.subplots())
    bars = [Bar("=cost", [0.5], ["a half"])]
    panels = [Panel("../Map", "", figure), Panel("map!", "", bars=bars), Panel("Words", "")]
    paths = write_figures(Page("", "", panels=panels), tmp_path / "new/figures")
    assert [path.name for path in paths] == ["map.pdf", "map_2.pdf"]
    assert b"/Subtype /Image" not in paths[0].read_bytes()
    cells, bar = (pd.read_csv(path.with_suffix(".csv")) for path in paths)
    np.testing.assert_equal(cells[["x", "y", "value"]].to_dict("list"), DRAWINGS["image"][1])
    assert bar[["x", "y_name"]].values.tolist() == [[0.5, "'=cost"]]


@pytest.mark.parametrize(
    ("name", "figure", "words"),
    [
        ("interrupted", "loss", "training time"),
        ("method_study", None, None),
        ("spectrum", "spectrum", "eigenvalue of G/n"),
        ("sweep", "by_setting", "optimizer.lr=0.05"),
    ],
)
@pytest.mark.slow
def test_a_folders_figures_keep_their_text(name, figure, words, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    page = write_report(folder, figures=tmp_path)
    pdfs = sorted(tmp_path.glob("*.pdf"))
    assert len(pdfs) == sum(panel.figure is not None for panel in page.panels)
    for pdf in pdfs:
        assert not re.search(b"/Type3|/Subtype /Image", pdf.read_bytes())
        assert b"/FontFile2" in pdf.read_bytes()
        assert len(pd.read_csv(pdf.with_suffix(".csv")))
    if figure == "loss":
        drawn = pd.read_csv(tmp_path / "loss.csv")
        assert (
            drawn[["x", "y"]].values.tolist() == metrics(folder)[["time", "loss"]].values.tolist()
        )
    if figure and shutil.which("pdftotext"):
        command = ["pdftotext", tmp_path / f"{figure}.pdf", "-"]
        assert words in subprocess.check_output(command, encoding="utf-8")


@pytest.mark.parametrize("place", [".", "config.yaml"])
def test_figures_never_replace_a_runs_own_files(place, tmp_path):
    folder = shutil.copytree(RELEASED / "spectrum", tmp_path / "run")
    with pytest.raises(ValueError, match="a folder of their own"):
        write_report(folder, figures=folder / place)


def test_a_layers_name_shows_where_it_was_cut():
    assert layer_label("plus.0") == "plus.0"
    assert layer_label("resnetstage0.layers.2.layer.1") == "…stage0.layers.2.layer.1"
