import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import evaluate
from tests.told import message

pytestmark = pytest.mark.slow

GROUPS = np.arange(240) // 3


def study(y):
    return np.random.default_rng(0).normal(size=(240, 4)) + (y == "ill")[:, None], y


MIXED = study(np.where(np.random.default_rng(1).random(240) < 0.25, "ill", "well"))
PURE = study(np.where(GROUPS % 2, "ill", "well"))


@pytest.mark.parametrize(("data", "rule"), [(MIXED, "max"), (PURE, "mean")])
def test_a_patient_is_scored_without_a_look_at_the_labels(data, rule):
    result = evaluate(KernelSVM(), *data, groups=GROUPS, positive="ill")
    patients = result.lines().groupby("group")
    truth, scores = patients.label.agg(lambda x: "ill" in set(x)), patients.score_ill.agg(rule)
    found = result.headline["per_group"]
    assert found["auc"] == pytest.approx(roc_auc_score(truth, scores))
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, scores > 0))


def test_mixed_labels_without_a_positive_class_give_no_figure_by_patient():
    X, y = MIXED
    result = evaluate(KernelSVM(), X, np.where(y == "ill", "A", "B"), groups=GROUPS)
    assert {model["per_group"] for model in result.models} == {None}
    assert "classes=" in message(result, "no_figures_by_group").text
    assert "By patient" not in result.to_html()
