"""The methods that train: no network scores a row that it has seen."""

import numpy as np
import pytest
import torch
from scipy.special import ndtri

from ntk2st import two_sample_test
from ntk2st.methods import auto, sequential, split, witness
from ntk2st.methods.verdict import Verdict


@pytest.mark.parametrize("module", [split, sequential])
def test_no_row_is_scored_after_it_was_trained_on(module, monkeypatch):
    trained, scored = set(), []
    train, differences = witness.Learner.train, module.differences

    def spy_training(self, samples, steps):
        trained.update(samples.rows.flatten().tolist())
        return train(self, samples, steps)

    def spy_scoring(network, pooled, *args, **options):
        assert trained and trained.isdisjoint(pooled.rows.flatten().tolist())
        assert pooled.rows[pooled.first].max() < pooled.rows[~pooled.first].min()
        scored.append(tuple(side.sum() for side in pooled.masks))
        return differences(network, pooled, *args, **options)

    monkeypatch.setattr(witness.Learner, "train", spy_training)
    monkeypatch.setattr(module, "differences", spy_scoring)
    method = module.__name__.rpartition(".")[2]
    two_sample_test(range(30), range(30, 40), method=method)
    assert scored == [(15, 5)]

    trained.clear(), scored.clear()
    two_sample_test(range(40), range(40, 80), method=method)
    assert scored == ([(20, 20)] if module is split else [(5, 5)] * 7)


def test_the_true_labelling_loses_every_tie():
    scores = sequential.normal_scores(torch.tensor([2.0, 1, 2 - 1e-9, 3, 2]).double(), 1e-6)
    assert scores.numpy() == pytest.approx(ndtri(np.array([1.5, 0.5, 2.5, 4.5, 3.5]) / 5))


def test_two_sided_draws_have_no_sign():
    x, y = np.random.default_rng(0).normal(size=(2, 15))
    result = two_sample_test(x, y, method="split", alternative="two-sided")
    assert min(result.statistic, *result.null_distribution) >= 0


@pytest.mark.parametrize("method", ["split", "sequential"])
def test_ties_are_no_two_sided_evidence(method):
    rows = np.ones((20, 3))
    assert two_sample_test(rows, rows, method=method, alternative="two-sided").pvalue > 0.9


def test_auto_reaches_the_smallest_pvalue_when_it_could_train():
    x, y = np.random.default_rng(0).normal(size=(2, 500, 3))
    result = two_sample_test(x, y + 1, alpha=0.001)
    assert (result.pvalue, result.reject, result.warnings) == (0.001, True, ())


@pytest.mark.parametrize(
    ("untrained", "trained", "pvalue", "part"),
    [
        (0.45, 0.002, 0.02, "sequential"),
        (0.045, 0.01, 0.05, "columns"),
        (0.99, 0.5, 1, "columns"),
        (0.009, None, 0.009, "columns"),
        (0.01, 0.5, 0.01 / 0.9, "columns"),
    ],
)
def test_auto_divides_each_pvalue_by_its_share(untrained, trained, pvalue, part, monkeypatch):
    def verdict(pvalue, part):
        return lambda *_: Verdict(1.0, float(pvalue), torch.zeros(3), part, 0.001)

    monkeypatch.setattr(auto, "untrained_parts", lambda *_: {})
    monkeypatch.setattr(auto, "fuse", verdict(untrained, "columns"))
    monkeypatch.setattr(auto, "sequential", verdict(trained, "sequential"))
    result = two_sample_test(*np.random.default_rng(0).normal(size=(2, 500, 3)))
    assert (result.pvalue, result.part) == (pytest.approx(pvalue), part)


def test_training_finds_what_no_two_columns_show():
    x, y = np.random.default_rng(0).normal(size=(2, 2000, 6))
    y[:, 0] = np.abs(y[:, 0]) * np.sign(y[:, 1:4].prod(1))
    result = two_sample_test(x, y, method="sequential")
    assert result.pvalue == 0.001
    assert set(list(result.importances)[:4]) == set("0123")
