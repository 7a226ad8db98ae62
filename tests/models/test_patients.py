"""A patient's answer follows the model's own decisions, and no lesion is lost from it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier

from featurekit import load_model, make_model, predict, train
from featurekit.datasets import Dataset, Lesion, Volume, make_phantoms, read_features
from featurekit.evaluation import Question, evaluate

QUICK = {"n_folds": 2, "controls": False}
RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.2.0"


def mass():
    """A mottled tumour of 67 mm."""
    distance = np.linalg.norm(np.indices((70, 70, 70)) - 34.5, axis=0) * 2
    hu = np.where(distance < 33.5, -60, -850) + np.random.default_rng(0).normal(0, 15, (70,) * 3)
    return Lesion(Volume.from_spacing(hu, (2, 2, 2)))


@pytest.fixture(scope="module")
def lesions():
    return make_phantoms(10, 2, unit="lesion")


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.slow
def test_a_flagged_tumour_decides_and_flags_its_patient(lesions, is_released):
    if is_released:
        model = load_model(RELEASE / "lesions.fk")
    else:
        model = train(make_model(lesions, backbones=["profile"]), lesions, **QUICK)
    benign = lesions.images.slices[int(model.predict_proba(lesions.images)[:, 1].argmin())]
    found = predict(model, Dataset([benign, mass()], groups=["p", "p"]))
    nodule, tumour = found.rows.to_dict("records")
    assert (
        nodule["flag"] == "" and tumour["probability_malignant"] > nodule["probability_malignant"]
    )
    known = "99% in training were at most" if is_released else "the largest in training was"
    assert re.match(
        f"the diameter in the image is 6[5-9] mm; {known} ", tumour["flag"]
    )  # Within a voxel.
    (patient,) = found.patients.to_dict("records")
    assert patient["probability_malignant"] == tumour["probability_malignant"]
    assert patient["predicted"] == tumour["predicted"]
    assert patient["flag"] == f"1 of 2 lesions: {tumour['flag']}"


def table(classes, n=60):
    """One label a patient, and a feature that tells it."""
    code = np.arange(2 * n) // 2 % len(classes)
    frame = pd.DataFrame({"patient": np.arange(2 * n) // 2, "label": np.array(classes)[code]})
    frame["lesion"] = np.arange(2 * n) % 2 + 1
    return frame.assign(f=4 * code + np.random.default_rng(0).normal(size=2 * n))


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (["benign", "malignant"], None),
        (["A", "B"], "B"),
        (["benign", "indeterminate", "malignant"], None),
        (["normal", "benign", "metastasis"], None),
        (["granuloma", "adenocarcinoma"], None),
        (["granuloma", "hamartoma", "adenocarcinoma"], None),
        (["benign", "precancerous", "invasive"], None),
        (["benign", "premalignant", "LUAD"], None),
    ],
)
@pytest.mark.slow
def test_no_lesion_of_a_table_is_averaged_away(classes, positive):
    data = read_features(table(classes))
    stated = {"positive": positive} if positive else {"classes": classes}
    model = train(make_model(data), data, **stated, **QUICK)
    assert model.evaluation_.question.pooling == "highest"
    values = [0, 0, 0, 0, *(4 * np.arange(len(classes)))]
    new = pd.DataFrame({"patient": "p", "lesion": np.arange(len(values)) + 1, "f": values})
    assert predict(model, new).patients["predicted"].tolist() == classes[-1:]


@pytest.mark.slow
def test_a_model_of_patients_pools_lesions_as_lesions():
    data = read_features(table(["benign", "malignant"]).drop(columns="lesion"))
    model = train(make_model(data), data, **QUICK)
    new = pd.DataFrame({"patient": "p", "lesion": [1, 2, 3], "f": [0.1, 0, 4]})
    assert predict(model, new).patients["predicted"].tolist() == ["malignant"]


@pytest.mark.slow
def test_a_mean_that_hides_a_malignant_row_is_flagged():
    data = read_features(table(["benign", "malignant"]).drop(columns="lesion"))
    model = train(make_model(data), data, **QUICK)
    new = pd.DataFrame({"patient": list("pppqqq"), "f": [0.1, 0, 4, 4, 4.1, 0]})
    assert predict(model, new).patients["flag_codes"].tolist() == ["mean_hides_row", ""]


@pytest.mark.slow
def test_three_classes_are_scored_by_the_worst_lesion():
    frame = table(["benign", "indeterminate", "malignant"]).assign(patient=np.arange(120) % 59)
    data = read_features(frame.assign(lesion=np.arange(120)))
    result = evaluate(make_model(data), data, classes=sorted(set(data.labels)), **QUICK)
    worst = result.lines().groupby("group")[["label", "predicted"]].max()  # In the alphabet too.
    expected = (worst["label"] == worst["predicted"]).mean()
    assert result.headline["per_group"]["accuracy"] == pytest.approx(expected)


@pytest.mark.slow
def test_lesions_of_classes_without_an_order_flag_a_patient_where_they_differ():
    data = read_features(table(["adeno", "small cell", "squamous"]))
    new = pd.DataFrame({"patient": list("ppqq"), "lesion": [1, 2, 1, 2], "f": [0.1, 8, 4, 4]})
    flags = predict(train(make_model(data), data, classes="none", **QUICK), new).patients
    assert flags["flag_codes"].tolist() == ["rows_differ", ""]


@pytest.mark.parametrize("rows_each", [1, 3])
@pytest.mark.slow
def test_a_patient_is_labelled_at_the_classifiers_own_threshold(rows_each):
    rng, groups = np.random.default_rng(0), np.arange(300 * rows_each) // rows_each
    y = np.where(groups % 3 == 0, "ill", "well")
    X = rng.normal(size=(len(y), 2)) + (y == "ill")[:, None]
    model = FixedThresholdClassifier(
        LogisticRegression(), threshold=-1.5, pos_label="ill", response_method="decision_function"
    )
    result = evaluate(model, X, y, groups=groups, classes=["well", "ill"], controls=False)
    patients = result.lines().groupby("group").agg({"label": "first", "score_ill": "mean"})
    expected = recall_score(patients["label"] == "well", patients["score_ill"] < -1.5)
    assert result.headline["per_group"]["specificity"] == pytest.approx(
        expected, abs=0.011 * (rows_each > 1)
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_rows_that_agree_give_their_patient_their_label(seed):
    rng = np.random.default_rng(seed)
    classes = ["benign", "malignant", "normal"][: rng.integers(2, 4)]
    lines = pd.DataFrame(rng.normal(size=(40, len(classes))), columns=classes)
    lines = lines.assign(group=rng.integers(15, size=40), predicted=rng.choice(classes, 40))
    answers = lines.groupby("group")["predicted"]
    agreed = answers.first()[answers.nunique() == 1]
    for unit in ("slice", "lesion"):
        pooled = Question.settle(unit, classes).pool(lines, classes, classes)
        assert pooled["predicted"][agreed.index].tolist() == agreed.tolist()


@pytest.mark.slow
def test_a_flagged_row_counts_in_a_mean_only_where_it_is_the_more_suspicious():
    data = read_features(table(["benign", "malignant"]).drop(columns="lesion"))
    model = train(make_model(data), data, **QUICK)
    found = predict(model, pd.DataFrame({"patient": list("ppqq"), "f": [4.1, -999, 0, 999]}))
    rows, patients = (each["probability_malignant"] for each in (found.rows, found.patients))
    assert patients.tolist() == pytest.approx([rows[0], rows[2:].mean()])
    assert found.patients["flag"].str.contains("1 of 2 rows: f is").all()


@pytest.mark.slow
def test_training_on_lesions_gives_figures_by_patient(lesions):
    mixed = Dataset(lesions.images, lesions.labels, [0, 0, 1, 1, *np.arange(16) // 2 % 7 + 2])
    result = train(make_model(mixed, backbones=["profile"]), mixed, **QUICK).evaluation_
    patients = result.lines().groupby("group")
    expected = roc_auc_score(
        patients["label"].max() == "malignant", patients["score_malignant"].max()
    )
    assert result.headline["per_group"]["auc"] == pytest.approx(expected)
