"""Probabilities hold at the training prevalence, and labels come from a stored threshold."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from featurekit import load_metadata, load_model, make_model, predict, save_model, train
from featurekit.classifiers import KernelSVM
from featurekit.datasets import as_frame, read_features
from featurekit.evaluation import CalibratedModel, EntropySweep, evaluate
from tests.told import codes, logged

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.2.0"


def draw(n, seed, shares=(0.9, 0.1), signal=1.0):
    rng = np.random.default_rng(seed)
    code = rng.choice(len(shares), n, p=shares)
    frame = pd.DataFrame(rng.normal(size=(n, 3)) + signal * code[:, None]).add_prefix("f")
    labels = np.array(["benign", "malignant", "metastasis"])[code]
    return read_features(frame.assign(label=labels, patient=np.arange(n)))


def test_probabilities_hold_where_disease_is_rare_and_the_labels_stay_the_svms(tmp_path):
    data, new = draw(1500, 0), draw(20_000, 1)
    save_model(train(make_model(data), data, controls=False), tmp_path / "m.fk")
    model = load_model(tmp_path / "m.fk")
    found = predict(model, new)
    stated, is_ill = found.rows["probability_malignant"], new.labels == "malignant"
    for low in (0, 0.2, 0.4, 0.6):
        rows = stated.between(low, low + 0.2)
        assert is_ill[rows].mean() == pytest.approx(stated[rows].mean(), abs=0.08)
    assert found.rows["predicted"].tolist() == model.estimator_.predict(as_frame(new)).tolist()
    assert ((stated >= found.rows["threshold"]) == (found.rows["predicted"] == "malignant")).all()
    assert load_metadata(tmp_path / "m.fk")["threshold"] == pytest.approx(0.1, abs=0.03)
    assert f"called malignant from a probability of {model.threshold_:.3g}" in repr(found)


def test_more_classes_have_a_weight_each():
    data, new = draw(600, 0, (0.8, 0.15, 0.05)), draw(3000, 1, (0.8, 0.15, 0.05))
    model = train(make_model(data), data, controls=False)
    rows = predict(model, new).rows
    assert rows["predicted"].tolist() == model.estimator_.predict(as_frame(new)).tolist()
    assert rows.filter(like="probability").mean().tolist() == pytest.approx(
        [0.8, 0.15, 0.05], abs=0.03
    )
    assert "threshold" not in rows and model.class_weights_.argmax() == 2


@pytest.mark.parametrize("positive", [None, "benign"])
def test_a_threshold_for_a_sensitivity_holds_for_new_rows(positive):
    data, new = draw(800, 0, (0.6, 0.4), 0.6), draw(10_000, 1, (0.6, 0.4), 0.6)
    model = train(make_model(data), data, positive=positive, sensitivity=0.95, controls=False)
    name, rows = positive or "malignant", predict(model, new).rows
    assert (rows["predicted"] == name)[new.labels == name].mean() == pytest.approx(0.955, abs=0.025)
    assert ((rows[f"probability_{name}"] >= model.threshold_) == (rows["predicted"] == name)).all()
    assert model.evaluation_.headline["sensitivity"] == pytest.approx(0.95, abs=0.025)
    assert "for a sensitivity of 95%" in model.evaluation_.to_html()


def test_the_estimator_takes_a_sensitivity_too():
    data, new = draw(800, 0, (0.6, 0.4), 0.6), draw(10_000, 1, (0.6, 0.4), 0.6)
    model = CalibratedModel(KernelSVM("linear"), sensitivity=0.9).fit(as_frame(data), data.labels)
    found = model.predict(as_frame(new))[new.labels == "malignant"] == "malignant"
    assert found.mean() == pytest.approx(0.9, abs=0.035)


def test_a_folds_threshold_owes_nothing_to_its_test_labels():
    X, y = as_frame(data := draw(300, 0, (0.5, 0.5))), data.labels
    cv, other = [(np.arange(200), np.arange(200, 300))], np.r_[y[:200], y[:199:-1]]
    plain, first, second = (
        evaluate(KernelSVM("linear"), X, labels, cv=cv, sensitivity=target).lines()["predicted"]
        for labels, target in ((y, None), (y, 0.97), (other, 0.97))
    )
    assert first.equals(second) and (first == "malignant").sum() > (plain == "malignant").sum()


def test_every_model_of_a_sweep_is_compared_at_that_sensitivity():
    data = draw(300, 0, (0.5, 0.5), 0.5)
    sweep = EntropySweep(make_model(data, k=2), kernels=("linear", "quadratic"), baselines=False)
    results = evaluate(sweep, data, sensitivity=0.9, n_folds=3).results.drop("control/majority")
    assert results["sensitivity"].between(0.84, 0.97).all()


@pytest.mark.parametrize(
    ("shares", "target", "message"),
    [((0.5, 0.5), 95, "such as 0.95"), ((0.4, 0.3, 0.3), 0.9, "name it with positive=")],
)
def test_a_sensitivity_that_means_nothing_is_refused(shares, target, message):
    with pytest.raises(ValueError, match=message):
        evaluate(KernelSVM(), draw(60, 0, shares), sensitivity=target)


def test_predict_says_when_the_model_did_not_beat_chance(tmp_path):
    for signal in (0, 2):
        data = draw(100, 0, (0.5, 0.5), signal)
        save_model(train(make_model(data), data, controls=False), tmp_path / "m.fk")
        said = codes(predict(load_model(tmp_path / "m.fk"), data))
        assert ("no_better_than_chance" in said) == (signal == 0)
    low, _ = load_metadata(RELEASE / "cohort.fk")["cross_validated"][0]["intervals"][
        "balanced_accuracy"
    ]
    assert load_model(RELEASE / "cohort.fk").beats_chance_ == (low > 0.5)


def test_a_trained_model_is_not_refitted_in_silence(tmp_path):
    data = draw(60, 0, (0.5, 0.5))
    trained = train(make_model(data), data, controls=False)
    save_model(trained.estimator_, tmp_path / "plain.fk")
    plain = load_model(tmp_path / "plain.fk")
    for model in (
        trained,
        plain,
        {"locked": plain},
        make_pipeline(trained),
        EntropySweep(plain),
        load_model(RELEASE / "cohort.fk"),
    ):
        for function in (evaluate, train):
            with pytest.raises(ValueError, match=r"already trained.*validate"):
                function(model, data)
    assert evaluate(clone(plain), data).headline["auc"] > 0.7


def test_train_leaves_out_every_row_of_a_test_patient(caplog):
    rng, patient = np.random.default_rng(0), np.arange(160) // 2
    frame = pd.DataFrame(rng.normal(size=(80, 40))[patient] + rng.normal(0, 0.1, (160, 40)))
    frame = frame.add_prefix("f").assign(
        patient=patient, label=np.where(patient % 2, "ill", "well")
    )
    is_test = (patient < 40) & (np.arange(160) % 2 == 0)
    data = read_features(frame.assign(split=np.where(is_test, "test", "train")))
    model = train(make_model(data, classifier="medium_gaussian"), data, controls=False)
    assert model.metadata_["n_images"] == 80 and "40" in logged(caplog, "test_rows_left_out")[0]
    assert (predict(model, data).rows["predicted"] == data.labels)[is_test].mean() < 0.68
