"""The class to find is settled once, and asked for where the names do not give it."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from featurekit import load_model, make_model, predict, save_model, train
from featurekit.datasets import Dataset, make_phantoms
from featurekit.evaluation import evaluate
from tests.told import codes

pytestmark = pytest.mark.slow

QUICK = {"n_folds": 2, "controls": False}


@pytest.fixture(scope="module")
def lesions():
    return make_phantoms(6, 2, unit="lesion")


def renamed(data, healthy, ill):
    labels = pd.Series(data.labels).map({"benign": healthy, "malignant": ill})
    return Dataset(data.images, labels, data.groups)


@pytest.mark.parametrize(
    ("healthy", "ill"), [("non_malignant", "malignant"), ("no_cancer", "cancer")]
)
def test_the_report_the_patients_and_the_file_take_the_disease(lesions, healthy, ill, tmp_path):
    data = renamed(lesions, healthy, ill)
    model = train(make_model(data, backbones=["profile"]), data, classes=[healthy, ill], **QUICK)
    page = model.evaluation_.to_html(images=False)
    assert f"For finding {ill}" in page and f"For finding {healthy}" not in page
    assert model.evaluation_.summary["question"]["positive"] == ill
    save_model(model, tmp_path / "m.fk")
    found = predict(load_model(tmp_path / "m.fk"), data)
    highest = found.rows.groupby("group")[f"probability_{ill}"].max()
    assert found.patients[f"probability_{ill}"].tolist() == highest.tolist()


def test_patients_with_lesions_of_both_classes_are_scored_without_being_asked(lesions):
    data = Dataset(lesions.images, lesions.labels, [0, 0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 6])
    result = evaluate(make_model(data, backbones=["profile"]), data, **QUICK)
    patients = result.lines().groupby("group")
    is_ill = patients["label"].agg(lambda labels: "malignant" in set(labels))
    expected = roc_auc_score(is_ill, patients["score_malignant"].max())
    assert result.headline["per_group"]["auc"] == pytest.approx(expected)


def test_it_is_asked_for_where_an_answer_depends_on_it(lesions):
    data = renamed(lesions, "A", "B")
    model, one_each = make_model(data, backbones=["profile"]), data.subset(slice(None, None, 2))
    for function, given in ((evaluate, data), (train, data), (train, one_each)):
        with pytest.raises(ValueError, match=r"'A', 'B'.*positive="):
            function(model, given, **QUICK)
    assert evaluate(model, data, positive="B", **QUICK).question.pooling == "highest"
    unasked = evaluate(model, one_each, **QUICK)
    assert "For finding" not in unasked.to_html(images=False)
    assert "no_class_to_find" in codes(unasked)
