import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._statistics.bootstrap import GroupBootstrap, summarise
from featurekit.evaluation._statistics.metrics import log_loss, measure

CLASSES = ["a", "b", "c"]


def frame(labels, groups, scores, model="m"):
    classes = np.array(CLASSES[: scores.shape[1]])
    columns = {f"score_{c}": scores[:, i] for i, c in enumerate(classes)}
    columns |= {"label": classes[labels], "predicted": classes[scores.argmax(1)]}
    return pd.DataFrame(
        {
            "group": groups,
            "repeat": 0,
            "fold": 0,
            "model": model,
            "role": "headline" if model == "m" else "control",
            **columns,
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_weighted_figures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 3, 120), rng.integers(0, 30, 120)
    lines = frame(labels, groups, (rng.normal(size=(120, 3)) + np.eye(3)[labels]).round())
    weights = pd.DataFrame(rng.integers(0, 4, (30, 1)))
    found = measure(lines, CLASSES, weights, positive="b", specificity=0.8)
    y, predicted, w = lines["label"], lines["predicted"], {"sample_weight": weights[0][groups]}
    aucs = [metrics.roc_auc_score(y == c, lines[f"score_{c}"], **w) for c in CLASSES]
    false, true, _ = metrics.roc_curve(y == "b", lines["score_b"], drop_intermediate=False, **w)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted, **w),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **w),
        "macro_f1": metrics.f1_score(y, predicted, average="macro", **w),
        "auc": np.mean(aucs),
        ("auc", "c"): aucs[2],
        "sensitivity": metrics.recall_score(y == "b", predicted == "b", **w),
        ("specificity", "a"): metrics.recall_score(y != "a", predicted != "a", **w),
        "sensitivity_at_specificity": true[false <= 0.2].max(),
    }
    assert {key: found[key][0] for key in expected} == pytest.approx(expected)


def test_log_loss_equals_scikit_learns():
    p = np.random.default_rng(0).dirichlet(np.ones(3), 30)
    lines = frame(np.arange(30) % 3, 0, p)
    assert log_loss(lines, CLASSES) is None
    lines[[f"probability_{c}" for c in CLASSES]] = p
    assert log_loss(lines, CLASSES) == pytest.approx(metrics.log_loss(lines["label"], p))


def coverage(groups_per_class, runs, resample_slices=False):
    """Each patient has their own chance of being right, drawn around a true mean of 0.7."""
    rng, covered = np.random.default_rng(0), 0
    of_group = np.repeat(np.arange(3), groups_per_class)
    for run in range(runs):
        groups = np.repeat(np.arange(len(of_group)), rng.integers(3, 25, len(of_group)))
        right = rng.random(len(groups)) < rng.beta(1.4, 0.6, len(of_group))[groups]
        labels = of_group[groups]
        ids = np.arange(len(groups)) if resample_slices else groups
        lines = frame(labels, ids, np.eye(3)[(labels + ~right) % 3])
        bootstrap = GroupBootstrap(lines, run)
        low, high = bootstrap.interval(
            measure(lines, CLASSES, bootstrap.weights)["balanced_accuracy"]
        )
        covered += low <= 0.7 <= high
    return covered / runs


@pytest.mark.parametrize("groups_per_class", [(10, 10, 10), (14, 29, 29)])
def test_intervals_cover_the_truth(groups_per_class):
    assert 0.92 <= coverage(groups_per_class, 200) <= 0.995


def test_resampling_slices_would_not():
    assert coverage((10, 10, 10), 40, resample_slices=True) < 0.7


def test_a_perfect_score_gets_the_exact_binomial_bound():
    labels = np.arange(12) % 2
    (result,), _ = summarise(
        frame(labels, np.arange(12), np.eye(2)[labels]), CLASSES[:2], Protocol()
    )
    assert result["intervals"]["accuracy"] == pytest.approx(stats.binomtest(12, 12).proportion_ci())


def test_differences_are_paired():
    labels = np.arange(60) % 2
    scores = np.random.default_rng(0).normal(size=(60, 2))
    twins = pd.concat(frame(labels, np.arange(60), scores, model) for model in ("m", "control/x"))
    results, (difference,) = summarise(twins, CLASSES[:2], Protocol())
    assert np.ptp(results[0]["intervals"]["accuracy"]) > 0.1
    assert difference["intervals"]["accuracy"] == [0, 0]


def test_a_perfect_score_is_no_surer_than_its_rare_class():
    labels = (np.arange(100) < 5).astype(int)
    (result,), _ = summarise(
        frame(labels, np.arange(100), np.eye(2)[labels]), CLASSES[:2], Protocol()
    )
    bounds = [stats.binomtest(n, n).proportion_ci().low for n in (5, 95)]
    assert result["intervals"]["balanced_accuracy"][0] == pytest.approx(np.mean(bounds))


def test_cross_validation_doubles_the_variance():
    lines = frame(
        np.arange(200) % 2, np.arange(200), np.random.default_rng(0).normal(size=(200, 2))
    )
    held_out, folded = (
        np.ptp(
            summarise(lines.assign(fold=fold), CLASSES[:2], Protocol())[0][0]["intervals"][
                "accuracy"
            ]
        )
        for fold in (0, np.arange(200) % 5)
    )
    assert held_out == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 200), rel=0.1)
    assert folded**2 == pytest.approx(2 * held_out**2)
