"""What one can do in a terminal one can do in Python, from memory, with the same answer."""

import json
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from featurekit import load_metadata, load_model, make_model, predict, save_model, train
from featurekit.datasets import (
    Dataset,
    Lesion,
    Volume,
    as_frame,
    load_images,
    load_lesions,
    make_phantoms,
    read_features,
    read_mask,
    read_volume,
)
from featurekit.evaluation import EntropySweep, evaluate, score_predictions

pytestmark = pytest.mark.slow

QUICK, OPTIONS = {"n_folds": 2, "controls": False}, "--folds 2 --no-controls --no-baselines"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    make_phantoms(8, 2, unit="lesion").save(root := tmp_path_factory.mktemp("study"))
    return root


@pytest.fixture
def cohort():
    rng, ill = np.random.default_rng(0), np.arange(40) // 2 % 2
    frame = pd.DataFrame(rng.normal(ill[:, None] / 2, size=(40, 30))).add_prefix("f")
    frame = frame.assign(patient=np.arange(40) // 2, label=np.where(ill, "cancer", "no_cancer"))
    return frame.assign(age=rng.normal(60 + 5 * ill, 9), months=rng.normal(60 - 40 * ill))


def in_memory(manifest):
    frame = pd.read_csv(manifest)
    return frame.assign(
        **{c: [manifest.parent / p for p in frame[c]] for c in frame.filter(["path", "mask"])}
    )


def assert_as_written(found):
    for table, name in ((found.rows, "predicted.csv"), (found.patients, "predicted-groups.csv")):
        text = dict.fromkeys(["group", "lesion", "flag", "path"], str)
        written = pd.read_csv(name, dtype=text, keep_default_na=False)
        pd.testing.assert_frame_equal(table, written, check_dtype=False, atol=1e-9)


def test_lesions_get_the_same_probabilities_flags_and_patients(run, study):
    run("train", study / "points.csv", "--backbones profile", OPTIONS)
    new = in_memory(study / "points.csv")
    new.loc[0, ["x_mm", "y_mm"]] += 15  # Beside the nodule, which must be flagged.
    new.to_csv("new.csv", index=False)
    assert "The class to find is malignant" in run("predict model.fk new.csv")

    model = train(
        make_model("lesion", backbones=["profile"]), in_memory(study / "points.csv"), **QUICK
    )
    assert_as_written(found := predict(model, new))
    assert found.rows["flag"][0] and not found.rows["flag"][1:].any()
    save_model(model, "python.fk")
    run("predict python.fk new.csv")
    assert_as_written(found)
    ours, theirs = (load_metadata(name)["cross_validated"][0] for name in ("python.fk", "model.fk"))
    assert ours | {"model": "shannon/linear"} == theirs


def test_slices_are_read_through_the_models_window(run, scans, caplog):
    run("train", scans, "--backbones texture --window=-500,1400", OPTIONS)
    run("predict model.fk", scans)
    data = load_images(scans, window=(-500, 1400))
    model = train(make_model(data, backbones=["texture"]), data, **QUICK)
    assert model.window_ == load_model("model.fk").window_ == (-500, 1400)
    written = pd.read_csv("predicted.csv").filter(like="probability")
    np.testing.assert_allclose(predict(model, scans).rows.filter(like="probability"), written)
    predict(model, load_images(scans / "normal", labelled=False))
    assert "and the model's through (-500.0, 1400.0)" in caplog.text


@pytest.mark.parametrize("nested", [False, True])
def test_a_table_gets_the_same_answers(run, cohort, nested):
    cohort.to_csv("features.csv", index=False)
    options = "--features features.csv --clinical age --exclude months --exclude f0 --k 25"
    run("train", options, OPTIONS, "--nested" if nested else "")
    run("predict model.fk features.csv")
    table = read_features(cohort, exclude=["months", "f0"])
    model = train(make_model(table, clinical=["age"], k=25), table, nested=nested, **QUICK)
    assert_as_written(predict(model, cohort.drop(columns="months")))


def test_the_nested_choice_is_the_model_that_is_saved(run, cohort):
    X = np.random.default_rng(0).normal(size=(120, 2))
    rings = pd.DataFrame(X, columns=["a", "b"]).assign(label=np.hypot(*X.T) > 1.18)
    rings.to_csv("t.csv", index=False)
    said = run("train --features t.csv --group none --nested", OPTIONS)
    svm, stored = load_model("model.fk").estimator_[-1], load_metadata("model.fk")
    assert svm.kernel != "linear" and stored["chosen"] in said
    assert f"/{svm.kernel}, C = {svm.C:g}" in stored["chosen"]
    assert stored["cross_validated"][0]["model"] == "nested"


def test_a_lesion_in_memory_is_the_lesion_from_its_file(study):
    points, masks = in_memory(study / "points.csv")[:2], in_memory(study / "masks.csv")[:2]
    volume, clicks = read_volume(points["path"][0]), points[["x_mm", "y_mm", "z_mm"]].to_numpy()
    inside = [read_mask(masks["mask"][0], volume, name) for name in (1, 2)]
    for manifest, lesions in (
        (points, [Lesion(volume, point) for point in clicks]),
        (masks, [Lesion(volume, mask=mask) for mask in inside]),
        (masks, [Lesion(volume, point, inside[0] + 2 * inside[1]) for point in clicks]),
    ):
        assert [each.digest for each in lesions] == load_lesions(manifest).images.digests

    data = load_lesions(study / "points.csv")
    model = train(make_model(lesions, backbones=["profile"]), data, **QUICK)
    found = predict(model, [Lesion(volume, point) for point in clicks]).rows
    columns = ["predicted", "probability_malignant", "flag"]
    pd.testing.assert_frame_equal(found[columns], predict(model, points).rows[columns])
    assert predict(model, lesions[0]).rows["predicted"].tolist() == ["benign"]


AIR = Volume.from_spacing(np.full((9, 200, 200), -900), (1, 1, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((AIR.array, (1, 1, 1)), "must be a 3-D Volume"),
        ((AIR,), "too large for a crop"),
        ((AIR, (5, 5)), r"is \(x, y, z\)"),
        ((AIR, (-5, -5, 5)), "outside it.*RAS"),
        ((AIR, None, np.ones((9, 9, 9))), "has shape"),
        ((AIR, None, np.zeros(AIR.array.shape)), "must mark something"),
        ((AIR, None, np.indices(AIR.array.shape)[0]), "has 8 labels"),
        ((Volume(AIR.array + 1024, AIR.affine), (5, 5, 5)), "not in Hounsfield units"),
    ],
)
def test_what_is_no_lesion(arguments, message):
    with pytest.raises(ValueError, match=message):
        Lesion(*arguments)


def test_the_default_model_is_a_plain_pipeline_and_the_one_that_is_evaluated(study):
    data = load_lesions(study / "points.csv")
    model = make_model("lesion", backbones=["profile"])
    assert repr(model) == repr(make_model(data, backbones=["profile"]))
    assert repr(clone(EntropySweep(model)).pipeline()) == repr(model)
    result = evaluate(EntropySweep(model, baselines=False), data, **QUICK)
    cv = [(split.train, split.test) for split in result.plan.splits]
    expected = cross_val_predict(model, data.images, data.labels, cv=cv, method="decision_function")
    np.testing.assert_allclose(result.lines().sort_index()["score_malignant"], expected, atol=1e-5)


def test_any_classifier_trains_goes_by_name_and_keeps_no_patient(cohort):
    table = read_features(cohort.assign(patient=[f"secret-{n // 2}" for n in range(40)]))
    model = train(LogisticRegression(), table, **QUICK)
    expected = LogisticRegression().fit(as_frame(table), table.labels).predict(as_frame(table))
    assert predict(model, cohort.iloc[:, ::-1]).rows["predicted"].tolist() == expected.tolist()
    assert "secret" in model.evaluation_.predictions.to_csv()
    assert b"secret" not in pickle.dumps(model)


def test_predictions_from_anywhere_are_scored(cohort):
    table = read_features(cohort, exclude=["months"])
    model = train(make_model(table), table.subset(slice(20)), **QUICK)
    rows = predict(model, table.subset(slice(20, None))).rows.assign(label=table.labels[20:])
    found = score_predictions(
        rows.assign(score_brock=1, probability_brock=1), model.question_
    ).headline
    expected = roc_auc_score(rows["label"] == "cancer", rows["probability_cancer"])
    assert found["auc"] == pytest.approx(expected)
    expected = balanced_accuracy_score(rows["label"], rows["predicted"])
    assert found["balanced_accuracy"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="every row of group"):
        score_predictions(rows.drop(columns="group"))


def test_the_script_runs_what_the_command_runs(run, study, monkeypatch):
    options = f"{study}/points.csv --backbones profile --k 9 --selector fuzzy --no-images {OPTIONS}"
    run("evaluate", options, "--out command")
    monkeypatch.setattr(sys, "argv", ["entropy_svm.py", *options.split()])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(
            str(Path(__file__).parents[2] / "experiments/entropy_svm.py"), None, "__main__"
        )
    script, command = (
        json.loads(Path(at, "results.json").read_text()) for at in ("out", "command")
    )
    assert script == command and script["headline"] == "fuzzy/linear"


def test_each_reader_is_advised_in_their_own_spelling(run, cohort):
    cohort.drop(columns="patient").to_csv("t.csv", index=False)
    run("evaluate --features t.csv", OPTIONS)
    assert "name the column with --group." in Path("out/report.html").read_text()
    assert "name the column with group=." in str(
        evaluate(LogisticRegression(), read_features("t.csv"), **QUICK)
    )


def test_lesions_in_memory_keep_their_patients_together(study):
    points = in_memory(study / "points.csv")
    volumes = {path: read_volume(path) for path in points["path"].unique()}
    lesions = [Lesion(volumes[r.path], (r.x_mm, r.y_mm, r.z_mm)) for r in points.itertuples()]
    model, shared = make_model("lesion", backbones=["profile"]), np.arange(16) < 9
    for groups in (points["patient"], None):
        data = Dataset(lesions, points["label"], groups)
        result = evaluate(model, data.subset(shared), test=data.subset(~shared), controls=False)
        assert 8 not in result.plan.splits[0].train  # Its sibling, row 9, is tested.
    trained = train(model, data, **QUICK)
    assert predict(trained, lesions).patients["lesions"].tolist() == [2] * 8
    read = load_lesions(points)
    apart = [Dataset(read.images[[row]]) for row in (0, 2)]
    assert len(predict(trained, apart).patients) == 2


def test_predict_takes_the_frame_that_the_model_takes(study):
    data = load_lesions(in_memory(study / "masks.csv").assign(age=range(16)))
    model = train(make_model(data, backbones=["profile"], clinical=["age"]), data, **QUICK)
    found = predict(model, frame := as_frame(data, ["age"])).rows
    np.testing.assert_allclose(found["probability_malignant"], model.predict_proba(frame)[:, 1])


def test_clinical_columns_reach_their_own_block_alone_or_are_refused(cohort):
    table = read_features(cohort, exclude=["months"], not_features=["age"])
    sweep = EntropySweep({"own": StandardScaler()})
    features = evaluate(sweep, table, clinical="age", **QUICK).features
    assert features.query("feature == 'age'")["block"].tolist() == ["clinical"]
    with pytest.raises(ValueError, match="does not take age"):
        evaluate(make_model(table), table, clinical="age")


def test_models_that_hold_one_object_do_not_disturb_each_other(cohort):
    table, first = read_features(cohort, exclude=["months"]), StandardScaler()
    second = make_pipeline(first, LogisticRegression())
    models = {"a": make_pipeline(first, PCA(2, copy=False), LogisticRegression()), "b": second}
    models["a"][1].set_params(svd_solver="full")
    together, alone = (evaluate(each, table, **QUICK) for each in (models, {"b": second}))
    pd.testing.assert_frame_equal(together.lines("b"), alone.lines("b"))
    assert len(predict(train(models, table, nested=True, **QUICK), cohort).rows) == 40
    with pytest.raises(ValueError, match="several models"):
        score_predictions(together.predictions)


def test_the_default_model_works_with_pandas_output(study):
    data = load_lesions(study / "points.csv")
    plain, framed = (make_model(data, backbones=["profile"]) for _ in range(2))
    framed.set_output(transform="pandas")
    found, expected = (
        evaluate(EntropySweep(m, baselines=False), data, n_folds=2).lines()["score_malignant"]
        for m in (framed, plain)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)
