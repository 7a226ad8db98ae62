import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import Question, compare, evaluate, score_predictions
from featurekit.evaluation._statistics.metrics import log_loss, measure, tally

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


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_weighted_figures_equal_scikit_learns(seed, decimals):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 3, 120), rng.integers(0, 30, 120)
    lines = frame(labels, groups, (rng.normal(size=(120, 3)) + np.eye(3)[labels]).round(decimals))
    weights = pd.DataFrame(rng.integers(0, 4, (30, 1)))
    counted = tally(lines, CLASSES, weights, "b", 0.8)
    found = measure(*counted.counts(), counted.auc, counted.roc[:, 0], CLASSES, "b")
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


def answers(hits, sizes, model="m"):
    """One row a patient. The first ``hits`` of each class are right."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    wrong = np.concatenate([np.arange(n) >= k for k, n in zip(hits, sizes, strict=True)])
    scores = np.eye(len(sizes))[(labels + wrong) % len(sizes)]
    return frame(labels, np.arange(len(labels)), scores, model)


def summary(*models, is_mixed=False, positive=None, **settings):
    """The headline's figures, and its leads."""
    question = Question.settle("row", [], positive, is_mixed)
    scores = score_predictions(pd.concat(models), question, **settings)
    return scores.headline, scores.differences


def every_interval(figures):
    for own in (figures, *figures["per_class"].values()):
        yield from ((own[metric], *ends) for metric, ends in own["intervals"].items())


def exact(hits, n, tolerance=0.025):
    return pytest.approx(tuple(stats.binomtest(hits, n).proportion_ci()), abs=tolerance)


@pytest.mark.parametrize(("hits", "n"), [(0, 7), (1, 7), (5, 10), (6, 6), (0, 1), (1, 1), (35, 40)])
@pytest.mark.slow
def test_a_hold_out_gets_the_exact_binomial_interval(hits, n):
    result, _ = summary(answers([180, hits], [200, n]), positive="b")
    for figures in (result, result["per_group"]):
        common, rare = (figures["per_class"][name]["intervals"] for name in "ab")
        for interval in (figures["intervals"], rare):
            assert interval["sensitivity"] == exact(hits, n)
            assert interval["specificity"] == exact(180, 200, 0.008)
        assert common["specificity"] == exact(hits, n)


def test_each_side_of_a_perfect_score_has_its_own_bound():
    intervals = summary(answers([95, 5], [95, 5]), positive="b")[0]["intervals"]
    assert intervals["sensitivity"] == exact(5, 5, 0.003)
    assert intervals["specificity"] == exact(95, 95, 0.001)


@pytest.mark.parametrize("n_folds", [1, 5])
def test_six_of_six_is_no_proof(n_folds):
    lines = answers([188, 6], [194, 6]).assign(fold=np.arange(200) % n_folds)
    low, high = summary(lines)[0]["intervals"]["balanced_accuracy"]
    assert -0.05 < low - (188 / 194 + stats.binomtest(6, 6).proportion_ci().low) / 2 < 0.01
    assert high < 1


def test_a_class_of_one_group_leaves_the_others_their_intervals():
    result, _ = summary(answers([40, 30, 1], [50, 50, 1]))
    assert result["per_class"]["a"]["intervals"]["sensitivity"] == exact(40, 50)
    assert result["per_class"]["c"]["intervals"]["sensitivity"] == exact(1, 1)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_mean_over_small_classes_is_as_sure_as_all_their_groups(n):
    low, _ = summary(answers([n] * 3, [n] * 3))[0]["intervals"]["balanced_accuracy"]
    assert low == pytest.approx(stats.binomtest(3 * n, 3 * n).proportion_ci().low, abs=0.05)


def test_copies_of_rows_and_of_repeats_add_no_certainty():
    lines = answers([45, 7], [50, 7]).assign(fold=np.arange(57) % 5)
    once = np.array([*every_interval(summary(lines)[0])])
    for copies in ([lines] * 9, [lines.assign(repeat=i) for i in range(3)]):
        assert np.array([*every_interval(summary(*copies)[0])]) == pytest.approx(once)


def test_a_patient_with_both_labels_is_one_patient():
    """Each is right on both rows or on neither, so balanced accuracy is one proportion of 100."""
    lines = answers([60, 60], [100, 100]).assign(group=np.arange(200) % 100)
    result, _ = summary(lines, is_mixed=True)
    assert result["intervals"]["balanced_accuracy"] == exact(60, 100, 0.015)


def test_few_negatives_cannot_vouch_for_a_specificity():
    """All of n negatives fall below a threshold that has only 90% under it with chance 0.9 ** n."""
    for n, low in ((20, 0), (60, 0.025 ** (1 / 50))):
        result, _ = summary(answers([n, 50], [n, 50]), positive="b")
        interval = result["intervals"]["sensitivity_at_specificity"]
        assert interval == pytest.approx([low, 1], abs=0.003)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_intervals_hold_the_estimate_and_stay_in_range(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, 2, rng.choice(3, 20, p=[0.8, 0.15, 0.05])]
    scores = rng.normal(size=(23, 3)) + (seed - 3) * np.eye(3)[labels]
    lines = frame(labels, rng.integers(0, 12, 23), scores).assign(fold=np.arange(23) * (seed % 2))
    result, _ = summary(lines, is_mixed=True, positive="b")
    assert all(0 <= low <= x <= high <= 1 and low < high for x, low, high in every_interval(result))


def test_a_class_that_is_not_tested_has_no_interval():
    result, _ = summary(answers([8, 7, 0], [10, 10, 0]))
    assert np.isnan(result["per_class"]["c"]["intervals"]["sensitivity"]).all()
    assert result["per_class"]["a"]["intervals"]["sensitivity"] == exact(8, 10)
    assert np.isfinite([*result["intervals"].values()]).all()


@pytest.mark.parametrize("most_rows", [1, 12])
@pytest.mark.slow
def test_intervals_cover_the_truth_with_seven_positives(most_rows):
    """Scores are normal with variance 1, most of it the patient's, and centred on ±1.1."""
    rng, right = np.random.default_rng(0), stats.norm.cdf(1.1)
    truths = dict.fromkeys(["accuracy", "balanced_accuracy", "sensitivity", "specificity"], right)
    truths["auc"] = stats.norm.cdf(2.2 / np.sqrt(2))
    truths["sensitivity_at_specificity"] = stats.norm.cdf(2.2 - stats.norm.ppf(0.9))
    called = 7 * right + 53 * (1 - right), 53 * right + 7 * (1 - right)
    truths["macro_f1"] = right * (7 / (7 + called[0]) + 53 / (53 + called[1]))
    found = []
    for _ in range(60):
        groups = np.repeat(np.arange(60), rng.integers(1, most_rows + 1, 60))
        labels = (groups < 7).astype(int)
        noise = 0.8 * rng.normal(size=60)[groups] + 0.6 * rng.normal(size=len(groups))
        lines = frame(labels, groups, np.outer(2.2 * labels - 1.1 + noise, [-1, 1]))
        found.append(summary(lines, positive="b")[0]["intervals"])
    for metric, truth in truths.items():
        assert np.mean([run[metric][0] <= truth <= run[metric][1] for run in found]) >= 0.92, metric


@pytest.mark.parametrize(("hits", "inflation"), [(1000, 2.12), (1960, 1.36)])
@pytest.mark.slow
def test_cross_validation_adds_most_variance_at_chance(hits, inflation):
    lines, p = answers([hits, hits], [2000, 2000]), hits / 2000
    binomial = 2 * 1.96 * np.sqrt(p * (1 - p) / 4000)
    folded = lines.assign(fold=np.arange(4000) % 5)
    for own, variance in ((lines, 1), (folded, inflation)):
        width = np.ptp(summary(own)[0]["intervals"]["accuracy"])
        assert width == pytest.approx(binomial * np.sqrt(variance), rel=0.12)


def test_repeated_hold_outs_count_as_cross_validation():
    lines = answers([60, 60], [100, 100])
    folded = summary(lines.assign(fold=np.arange(200) % 2))[0]
    repeated = summary(lines, lines.assign(repeat=1))[0]
    assert repeated["intervals"]["accuracy"] == pytest.approx(folded["intervals"]["accuracy"])


@pytest.mark.slow
def test_a_rare_class_makes_the_common_ones_figure_less_sure():
    lines = answers([1400, 4], [2000, 8])
    held_out, folded = (
        np.ptp(summary(own, positive="b")[0]["intervals"]["specificity"])
        for own in (lines, lines.assign(fold=np.arange(2008) % 5))
    )
    assert folded > 4 * held_out


def test_identical_models_do_not_differ():
    lines = frame(np.arange(60) % 2, np.arange(60), np.random.default_rng(0).normal(size=(60, 2)))
    result, (lead,) = summary(lines, lines[::-1].assign(model="twin", role="control"))
    assert np.ptp(result["intervals"]["accuracy"]) > 0.1
    assert [*lead["intervals"].values()] == [[0, 0]] * 4


def test_differences_are_paired():
    result, (lead,) = summary(answers([260, 260], [400, 400]), answers([250, 250], [400, 400], "x"))
    low, high = lead["intervals"]["accuracy"]
    assert (low, high) == exact(20, 800, 0.004)
    assert high - low < np.ptp(result["intervals"]["accuracy"]) / 2


def test_models_that_agree_on_seven_positives_may_still_differ():
    """The mid-p bound for no disagreement in seven, on one of two classes."""
    _, (lead,) = summary(answers([490, 7], [500, 7]), answers([489, 7], [500, 7], "x"))
    reach = (1 - 0.05 ** (1 / 7)) / 2
    assert lead["intervals"]["balanced_accuracy"] == pytest.approx([-reach, reach], abs=0.025)


def even_classes(n_classes):
    """Patients of unequal size, so that the folds' majorities differ."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(10 * n_classes), np.repeat(rng.integers(1, 9, 10), n_classes))
    y = groups % n_classes
    return rng.normal(size=(len(y), 3)) + np.eye(3)[y], y, groups


@pytest.mark.parametrize("options", [{}, {"repeats": 7}, {"test_size": 0.3, "repeats": 3}])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.slow
def test_the_majority_control_is_exactly_at_chance(n_classes, options):
    X, y, groups = even_classes(n_classes)
    result = evaluate(LogisticRegression(), X, y, groups=groups, **options)
    majority, (lead,) = result.models[-1], result.differences
    for metric, chance in (("balanced_accuracy", 1 / n_classes), ("auc", 0.5)):
        for figures in (majority, majority["per_group"]):
            assert [figures[metric], *figures["intervals"][metric]] == [chance] * 3
        own = np.array(result.headline["intervals"][metric])
        assert lead["intervals"][metric] == pytest.approx(own - chance)


def test_the_majority_control_names_a_class_that_is_tested():
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.repeat([1, 2, 0], [15, 15, 30])
    test = np.arange(10, 20)
    result = evaluate(LogisticRegression(), X, y, cv=[(np.setdiff1d(np.arange(60), test), test)])
    assert result.models[-1]["balanced_accuracy"] == result.models[-1]["chance"] == 0.5


@pytest.mark.slow
def test_compare_gives_the_intervals_of_the_evaluation(tmp_path):
    X, y, groups = even_classes(2)
    result = evaluate(KernelSVM("linear"), X, y, groups=groups)
    result.save(tmp_path)
    same = compare(result, tmp_path)
    assert [*same["difference"]["intervals"].values()] == [[0, 0]] * 4
    assert same["p_value"] == 1
    found = compare(result, tmp_path, second_model="control/majority")
    assert found["second"]["intervals"]["balanced_accuracy"] == [0.5, 0.5]
    expected = result.headline["intervals"]["auc"]
    assert found["first"]["intervals"]["auc"] == pytest.approx(expected, abs=0.03)
