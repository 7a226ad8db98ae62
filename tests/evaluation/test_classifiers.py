"""Scores that a fold keeps in the cache, and steps that it keeps in memory."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import _classifiers, evaluate
from featurekit.evaluation._classifiers import Features, score_baseline, score_kernels

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 4)), np.tile(["b", "10", "9"], 20)
SVMS = {"first": KernelSVM("quadratic"), "second": KernelSVM("linear")}


@pytest.fixture
def solved(monkeypatch):
    calls, real = [], _classifiers.predict_kernels
    monkeypatch.setattr(
        _classifiers, "predict_kernels", lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    return calls


def test_cached_scores_are_those_of_each_svm(tmp_path, solved):
    for _ in range(2):
        found = score_kernels(SVMS, Features(X[:45], X[45:]), Y[:45], tmp_path)
        for name, svm in SVMS.items():
            fitted = clone(svm).fit(X[:45], Y[:45])
            assert found[name].labels.tolist() == fitted.predict(X[45:]).tolist()
            np.testing.assert_allclose(found[name].scores, fitted.decision_function(X[45:]))
            assert found[name].probabilities is None
    assert len(solved) == 1


def test_an_svm_that_is_told_to_give_up_warns_every_time(tmp_path):
    for _ in range(2):
        with pytest.warns(ConvergenceWarning):
            score_kernels(
                {"svm": KernelSVM(max_iter=3)}, Features(X[:45], X[45:]), Y[:45], tmp_path
            )


def test_a_cached_baseline_keeps_its_probabilities(tmp_path):
    forest = RandomForestClassifier(5)  # With no seed, only the cache gives one answer twice.
    first, again = (
        score_baseline(forest, Features(X[:45], X[45:]), Y[:45], tmp_path) for _ in range(2)
    )
    np.testing.assert_equal(again, first)
    assert again.labels.tolist() == np.unique(Y)[again.probabilities.argmax(1)].tolist()


@pytest.mark.parametrize("change", ["train", "test", "labels", "names", "C", "kernel", "weights"])
def test_no_score_outlives_what_it_came_from(tmp_path, change):
    weighted = KernelSVM(class_weight={"b": 9})
    given = {"svms": {"svm": weighted}, "X": Features(X[:45], X[45:]), "y": Y[:45]}
    before = score_kernels(**given, memory=tmp_path)["svm"]
    given |= {
        "train": {"X": Features(X[:45] + np.eye(45, 4), X[45:])},
        "test": {"X": Features(X[:45], X[45:] + np.eye(15, 4))},
        "labels": {"y": Y[:45][::-1]},
        "names": {"y": np.tile(["d", "b", "c"], 15)},  # In the same order, with another weighted.
        "C": {"svms": {"svm": clone(weighted).set_params(C=3)}},
        "kernel": {"svms": {"svm": clone(weighted).set_params(kernel="linear")}},
        "weights": {"svms": {"svm": KernelSVM()}},
    }[change]
    after = score_kernels(**given, memory=tmp_path)["svm"]
    np.testing.assert_equal(after, score_kernels(**given, memory=None)["svm"])
    assert not np.allclose(after.scores, before.scores)


def test_a_second_evaluation_solves_nothing_and_says_the_same(tmp_path, solved):
    models = {"ours": KernelSVM(), "other": SVC()}
    options = {"groups": np.arange(60), "n_folds": 3, "controls": False, "memory": tmp_path}
    first, again = (evaluate(models, X, Y, **options) for _ in range(2))
    pd.testing.assert_frame_equal(again.predictions, first.predictions)
    assert len(solved) == 3
