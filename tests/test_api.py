import dataclasses
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch

from ntk2st import two_sample_test
from ntk2st.methods import split, witness
from tests.helpers import python


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def brief_training(monkeypatch):
    """The level of the test does not depend on how long the network trains."""
    monkeypatch.setattr(witness, "_STEPS", (16, 16))


def rejections(draw, count=200):
    pairs = (draw(np.random.default_rng(seed)) for seed in range(count))
    results = (two_sample_test(*pair, n_permutations=99, seed=n) for n, pair in enumerate(pairs))
    return sum(result.reject for result in results)


NULLS = {
    "unequal sizes": lambda g: (g.normal(size=(60, 3)), g.normal(size=(15, 3))),
    "many ties": lambda g: g.integers(2, size=(2, 40, 2)),
    "more columns than rows": lambda g: g.normal(size=(2, 10, 200)),
}


@pytest.mark.parametrize("null", NULLS)
def test_level(null, brief_training):
    assert rejections(NULLS[null]) <= 20


DIFFERENCES = {
    "mean": lambda x, y: (x, y + [0.8, 0, 0]),
    "spread": lambda x, y: (x, y * [2.2, 1, 1]),
    "dependence": lambda x, y: (x, np.c_[y[:, :2], 0.8 * y[:, 0] + 0.6 * y[:, 2]]),
    "small column": lambda x, y: (x * [1e3, 0.1, 1], (y + [0, 3, 0]) * [1e3, 0.1, 1]),
    "beside an outlier": lambda x, y: (np.r_[x, [[1e300, 0, 0]]], y + [1, 0, 0]),
    "constant columns": lambda x, y: (np.full(40, 7), np.full(40, 8)),
    "large offset": lambda x, y: (1.7e9 + np.arange(20), 1.7e9 + np.arange(40, 60)),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_defaults_find(difference, rng):
    assert two_sample_test(*DIFFERENCES[difference](*rng.normal(size=(2, 250, 3)))).pvalue <= 0.01


def test_far_apart_samples_get_the_smallest_pvalue():
    result = two_sample_test(range(20), range(100, 120), n_permutations=19)
    assert (result.pvalue, result.reject, len(result.null_distribution)) == (0.05, True, 19)


def test_identical_rows_tie():
    result = two_sample_test([[0.3, -2]] * 12, [[0.3, -2]] * 12)
    assert result.pvalue == 1
    assert "does not show the distributions are the same" in repr(result)


def test_the_smallest_samples_are_tested_exactly():
    assert two_sample_test([0, 1], [10, 11]).pvalue == 0.5


def test_no_tested_row_is_trained_on(monkeypatch):
    seen = {}

    def spy(name):
        function = getattr(split, name)

        def wrapper(*args):
            seen[name] = args[name == "held_out_test"]
            return function(*args)

        monkeypatch.setattr(split, name, wrapper)

    spy("learn_witness"), spy("held_out_test")
    two_sample_test(range(30), range(30, 40))
    train, test = seen["learn_witness"], seen["held_out_test"]
    assert (train.n_x, train.n_y, test.n_x, test.n_y) == (15, 5, 15, 5)
    assert len(torch.cat([train.rows, test.rows]).unique()) == 40
    assert max(train.x.max(), test.x.max()) < min(train.y.min(), test.y.min())


def test_every_kind_of_input_gives_one_result(rng, brief_training):
    x, y = rng.integers(9, size=(2, 30, 2))
    forms = [
        (x.astype("float32"), y.astype("float64")),
        (torch.tensor(x), torch.tensor(y).bfloat16()),
        (x.tolist(), y.tolist()),
        (pd.DataFrame(x, columns=["a", "b"]), pd.DataFrame(y[:, ::-1], columns=["B", "a"])),
    ]
    assert {two_sample_test(*form).statistic for form in forms} == {two_sample_test(x, y).statistic}


def test_a_call_leaves_everything_alone(rng, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = rng.normal(size=(2, 30, 2))

    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()
        return pickle.dumps((x, y, generators))

    before = state()
    with torch.inference_mode():
        result = two_sample_test(x, y)
    assert state() == before
    assert (capsys.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    assert two_sample_test(x, y).statistic == result.statistic
    assert two_sample_test(x, y, seed=1).statistic != result.statistic
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.pvalue = 0


def test_one_seed_gives_one_result_in_another_process():
    code = (
        "import sys, torch, ntk2st; torch.manual_seed(99);"
        "print(ntk2st.two_sample_test(range(30), range(9, 39)).statistic,"
        "{'pytorch_lightning', 'hydra', 'wandb'} & set(sys.modules))"
    )
    expected = two_sample_test(range(30), range(9, 39)).statistic
    assert python("-c", code).stdout == f"{expected} set()\n"


def test_importances_name_the_changed_column_and_survive_pickling(rng):
    x, y = (pd.DataFrame(side, columns=list("abc")) for side in rng.normal(size=(2, 150, 3)))
    result = pickle.loads(pickle.dumps(two_sample_test(x, y.assign(b=y.b + 1.5))))
    assert next(iter(result.importances)) == "b"
    assert set(result.importances) == set("abc")


GOOD = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [4.0, 5.0, 6.0]})


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (GOOD.assign(b=[1, np.nan, 2]), {}, "y, column 'b', row 1 .* NaN"),
        ([[1, 2], [np.inf, 2]], {}, "y, column 0, row 1 .* inf"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), {}, "column 1, row 1 .* NaN"),
        (GOOD.assign(b=["1", "x", "2"]), {}, "column 'b'.* not a real number"),
        (GOOD.assign(b=pd.array([1, None, 2], "Int64")), {}, "column 'b'"),
        (GOOD.to_numpy() * 1j, {}, "not a real number"),
        (GOOD[["a"]], {}, "column 'b' is in x but not in y"),
        (GOOD[["a", "a", "b"]], {}, "more than one column named 'a'"),
        (np.ones((3, 5)), {}, "x has 2 columns and y has 5"),
        ([[1, 2], [3]], {}, "different lengths"),
        (GOOD[:1], {}, "y has too few rows: 1"),
        ([], {}, "y has too few rows: 0"),
        ("y.csv", {}, "y must be an array"),
        (GOOD, {"n_permutations": 0}, "n_permutations"),
        (GOOD, {"alpha": 1}, "alpha"),
        (GOOD, {"alpha": np.nan}, "alpha"),
        (GOOD, {"seed": -1}, "seed"),
        (GOOD, {"method": "magic"}, "method"),
        (GOOD, {"alternative": "less"}, "alternative"),
    ],
)
def test_bad_input_names_its_cause(y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        two_sample_test(GOOD, y, **options)
