"""The order of the classes is stated, and never read out of their names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit import load_model, make_model, predict, save_model, train, validate
from featurekit.datasets import read_features
from featurekit.evaluation import Question, evaluate

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.3.0"
QUICK = {"n_folds": 2, "controls": False}
CLEAR, TUMOUR = "no evidence of malignancy", "tumour"


def lesions(classes, seed=0):
    """Two lesions for each of 60 patients. Their feature shows the class's place in the list."""
    rng = np.random.default_rng(seed)
    ranks = rng.integers(len(classes), size=120)
    frame = pd.DataFrame({"f": rng.normal(10 * ranks), "g": rng.normal(size=120)})
    frame["patient"], frame["lesion"] = [f"P{row // 2:02}" for row in range(120)], [1, 2] * 60
    worst = np.array(classes)[ranks.reshape(-1, 2).max(axis=1)]
    return read_features(frame.assign(label=np.array(classes)[ranks])), worst.tolist()


@pytest.mark.parametrize(
    "classes", [[CLEAR, TUMOUR], ["0", "1", "2"], ["not malignant", "malignant"], ["b", "c", "a"]]
)
def test_a_patient_gets_their_worst_lesion_by_the_stated_order(classes, tmp_path):
    data, worst = lesions(classes)
    for run in (train, evaluate):
        with pytest.raises(ValueError, match="classes="):
            run(make_model(data), data, **QUICK)
    save_model(train(make_model(data), data, classes=classes, **QUICK), tmp_path / "m.fk")
    new, worst = lesions(classes, seed=1)
    assert predict(load_model(tmp_path / "m.fk"), new).patients["predicted"].tolist() == worst


def test_patients_get_their_true_labels_by_that_order_too():
    data, worst = lesions([CLEAR, TUMOUR])
    missed = data.labels == TUMOUR
    data.blocks[0].values[missed & (np.arange(120) < 30), 0] = 0
    result = evaluate(make_model(data), data, positive=TUMOUR, **QUICK)
    called = (result.lines().sort_index()["predicted"] == TUMOUR).to_numpy()
    found = called.reshape(-1, 2).any(axis=1)[np.array(worst) == TUMOUR]
    assert result.headline["per_group"]["sensitivity"] == pytest.approx(found.mean())


@pytest.mark.parametrize(
    ("classes", "order"),
    [
        (["Malignant", "benign", "NORMAL"], ("NORMAL", "benign", "Malignant")),
        (["malignant", "normal"], ("normal", "malignant")),
        (["1", "0"], ("0", "1")),
        (["Yes", "No"], ("No", "Yes")),
        (["0", "1", "2"], None),
        (["1", "2"], None),
        (["healthy", "cancer"], None),
        (["benign", "malignant nodule"], None),
        (["no", "malignant"], None),
    ],
)
def test_only_a_few_whole_names_have_an_order_by_themselves(classes, order):
    assert Question.settle("lesion", classes).order == order


def test_classes_without_an_order_are_pooled_by_their_mean():
    data, _ = lesions(["adeno", "squamous"])
    model = train(make_model(data), data, classes="none", **QUICK)
    found = predict(model, data)
    means = found.rows.groupby("group")["probability_adeno"].mean()
    np.testing.assert_allclose(found.patients["probability_adeno"], means)


@pytest.mark.parametrize("classes", [["a"], ["a", "b", "c"], ["a", "a"], ["a", "B"]])
def test_an_order_must_list_each_class_once(classes):
    data, _ = lesions(["a", "b"])
    with pytest.raises(ValueError, match="each class once"):
        evaluate(make_model(data), data, classes=classes, **QUICK)


@pytest.mark.parametrize("classes", [{"a", "b"}, "a,b"])
def test_an_order_is_a_list(classes):
    with pytest.raises(ValueError, match="a list"):
        Question.settle("lesion", ["a", "b"], order=classes)


@pytest.mark.parametrize(
    ("name", "stated"),
    [
        ("tumours", {"classes": [CLEAR, TUMOUR]}),
        ("tumours", {"positive": TUMOUR}),
        ("grades", {"classes": [0, 1, 2]}),
    ],
)
def test_a_released_model_asks_before_it_answers_for_a_patient(name, stated):
    model = load_model(RELEASE / f"{name}.fk")
    values = np.repeat([[-1.0], [5.0], [5.0], [-1.0], [-1.0], [-1.0]], 4, axis=1)
    rows = pd.DataFrame(values).add_prefix("f").assign(patient=list("ppqqrr"), lesion=[1, 2] * 3)
    with pytest.raises(ValueError, match="classes="):
        predict(model, rows)
    least, most = model.classes_[[0, -1]]
    assert predict(model, rows, **stated).patients["predicted"].tolist() == [most, most, least]
    assert predict(model, rows[::2]).patients["predicted"].tolist() == [least, most, least]


def test_an_order_that_a_model_knows_cannot_be_contradicted():
    data, _ = lesions(["benign", "malignant"])
    with pytest.raises(ValueError, match="already have an order"):
        predict(train(make_model(data), data, **QUICK), data, positive="benign")


@pytest.mark.parametrize("named", [{}, {"positive": "malignant"}])
@pytest.mark.parametrize("label", ["adenocarcinoma", "unknown"])
def test_validate_refuses_a_label_that_training_never_saw(named, label):
    data, _ = lesions(["benign", "malignant"])
    model = train(make_model(data), data, **named, **QUICK)
    new, _ = lesions(["benign", "malignant", label], seed=1)
    with pytest.raises(ValueError, match=f"{label}.*class_map"):
        validate(model, new)
    assert validate(model, new, class_map={label: "malignant"}).headline["auc"] == 1
