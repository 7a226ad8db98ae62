"""A locked model on new data: its figures, its card and its files."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from featurekit import load_model, make_model, predict, save_model, show, train, validate
from featurekit.classifiers import KernelSVM
from featurekit.cli import main
from featurekit.datasets import as_frame, make_phantoms, read_features
from featurekit.evaluation import evaluate
from featurekit.tables import read_csv
from tests.fixtures.make_release import write_study
from tests.told import codes, message

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent.parent / "fixtures"
QUICK = {"n_folds": 2, "controls": False}


def cohort(seed, n=90, age=60, classes=("benign", "malignant")):
    rng = np.random.default_rng(seed)
    owner = np.r_[:n, : n // 2]
    y = rng.integers(0, len(classes), n)[owner]
    frame = pd.DataFrame({"volume": rng.normal(1.5 * y), "noise": rng.normal(size=len(y))})
    return frame.assign(
        patient=[f"P{seed}-{number:03}" for number in owner],
        label=np.array(classes)[y],
        age=rng.normal(age, 8, n).round()[owner],
        sex=rng.choice(["f", "m"], n)[owner],
        hospital=rng.choice(["east", "west"], n)[owner],
    )


def trained(frame, classifier=None, **options):
    table = read_features(frame, not_features=["age"])
    model = make_model(table, clinical=["age", "sex"], classifier=classifier)
    return train(model, table, **QUICK, **options)


def run(*words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return stop.value.code


@pytest.fixture(scope="module")
def model():
    return trained(cohort(0), sensitivity=0.9)


@pytest.fixture(scope="module")
def new():
    frame = cohort(1, age=70)
    frame.loc[0, "volume"] = 500
    return frame.assign(brock=frame["volume"].round() + frame["noise"])


def test_the_figures_are_those_of_predict_and_nothing_is_fitted(model, new, monkeypatch):
    for kind in (Pipeline, KernelSVM, LogisticRegression, type(model)):
        monkeypatch.setattr(kind, "fit", None)
    result, found = validate(model, new, against="brock"), predict(model, new)
    ill = new["label"] == "malignant"
    by_patient = ill.groupby(new["patient"]).any()[found.patients["group"]]
    for figures, truth, own in (
        (result.headline, ill, found.rows),
        (result.headline["per_group"], by_patient, found.patients),
    ):
        called = own["predicted"] == "malignant"
        assert [figures[m] for m in ("auc", "sensitivity", "specificity")] == pytest.approx(
            [
                metrics.roc_auc_score(truth, own["probability_malignant"]),
                metrics.recall_score(truth, called),
                metrics.recall_score(~truth, ~called),
            ]
        )
    brier = metrics.brier_score_loss(ill, found.rows["probability_malignant"])
    assert result.headline["calibration"]["malignant"]["brier"] == pytest.approx(brier)
    auc = metrics.roc_auc_score(ill, new["brock"])
    assert result.against["brock"]["score"]["auc"] == pytest.approx(auc)
    assert result.locked.flagged == (found.rows["flag"] != "").sum() > 0
    assert result.flow == {"read": 135, "tested": 135}
    assert "cannot know" in str(result) and "very counts" not in str(result)


def test_the_cohorts_are_compared_from_a_file_that_names_no_patient(model, new, tmp_path):
    save_model(model, tmp_path / "m.fk")
    loaded, old = load_model(tmp_path / "m.fk"), cohort(0)
    assert "P0-" not in json.dumps(loaded.metadata_) + str(show(loaded))
    shift = validate(loaded, new).locked.shift.set_index("trait")
    gap = (new["age"].mean() - old["age"].mean()) / np.sqrt(
        (new["age"].var() + old["age"].var()) / 2
    )
    assert shift.index[2] == "age" and shift.loc["age", "difference"] == pytest.approx(gap, 0.01)
    assert shift.loc["sex: f", "training_share"] == pytest.approx((old["sex"] == "f").mean())
    assert "looks_trained_on" in codes(validate(loaded, old))


def test_a_threshold_that_misses_its_sensitivity_is_told(model, new):
    shifted = validate(model, new.assign(volume=new["volume"] - 2.5))
    assert {"sensitivity_missed", "miscalibrated"} <= set(codes(shifted, "warning"))
    assert "sensitivity_missed" not in codes(validate(model, new))


def test_a_column_that_the_model_does_not_take_stops_nothing(model, new):
    other = new.assign(rads=np.resize(["2", "3", "4A"], len(new)))
    assert validate(model, other).headline["auc"] == validate(model, new).headline["auc"]
    assert predict(model, other).rows.equals(predict(model, new).rows)


def test_only_the_test_rows_of_a_split_count(model, new):
    is_test = new["patient"] < "P1-030"
    result = validate(model, new.assign(split=np.where(is_test, "test", "train")))
    assert result.flow == {"read": 135, "not marked as test": 75, "tested": 60}


def test_labels_take_the_models_names_or_stop_the_run(model, new):
    other = new.assign(label=new["label"].replace({"malignant": "cancer"}))
    with pytest.raises(ValueError, match=r"'cancer'.*class_map="):
        validate(model, other)
    renamed = validate(model, other, class_map={"can*": "malignant"})
    assert renamed.headline["auc"] == validate(model, new).headline["auc"]

    frame = cohort(2, classes=("a", "b", "c"))
    one = trained(cohort(0, classes=("a", "b", "c")), positive="c")
    result = validate(one, frame)
    assert (result.lines()["label"] == "not c").tolist() == (frame["label"] != "c").tolist()
    assert "'a', 'b'" in message(result, "merged_classes").text
    with pytest.raises(ValueError, match=r"'A'.*class_map="):
        validate(one, frame.assign(label=frame["label"].str.upper()))


def test_three_classes_and_a_cohort_of_one(model, new, tmp_path):
    three, frame = (cohort(seed, classes=("a", "b", "c")) for seed in (0, 1))
    result = validate(three := trained(three), frame)
    stated = predict(three, frame).rows.filter(like="probability_")
    auc = metrics.roc_auc_score(frame["label"], stated, multi_class="ovr")
    assert result.headline["auc"] == pytest.approx(auc) and result.save(tmp_path)
    with pytest.raises(ValueError, match="one class against the rest"):
        validate(three, frame.assign(score=frame["age"]), against="score")
    alone = validate(model, new[new["label"] == "malignant"], site="hospital")
    assert "one_class_tested" in codes(alone) and "nan" not in str(alone).replace("malignant", "")
    assert alone.save(tmp_path)


def test_lung_rads_is_ordered_and_a_reversed_score_is_not_turned(model, new):
    rank = new["volume"].clip(-1, 2.9).add(1).mul(1.5).astype(int)
    rads = np.array(["1", "2S", "3", "4A", "4b", "4X"])[rank]
    scored = new.assign(rads=rads, low=-rank, risk=new["volume"])
    result = validate(model, scored, against=["rads", "low", "risk"])
    ill = new["label"] == "malignant"
    aucs = [metrics.roc_auc_score(ill, score) for score in (rank, -rank, new["volume"])]
    assert [own["score"]["auc"] for own in result.against.values()] == pytest.approx(aucs)
    assert "'low'" in message(result, "score_reversed").text
    with pytest.raises(ValueError, match="'ward' holds no numbers"):
        validate(model, new.assign(ward=new["sex"]), against="ward")


def test_evaluate_never_fits_an_outside_score_and_takes_a_table_to_test(new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="not to be fitted"):
        evaluate(make_model(table := read_features(new)), table, against="brock")
    cohort(0).assign(brock=np.arange(135) % 7).to_csv("old.csv", index=False)
    new[new.columns[::-1]].to_csv("new.csv", index=False)
    options = "--features old.csv --test new.csv --against brock --no-controls --no-baselines"
    assert run("evaluate", *options.split()) == 0
    found = json.loads(Path("out/results.json").read_text())
    assert found["flow"] == {"read": 270, "only trained on": 135, "tested": 135}
    auc = metrics.roc_auc_score(new["label"], new["brock"])
    assert found["against"]["brock"]["score"]["auc"] == pytest.approx(auc)
    assert "brock" not in Path("out/features.csv").read_text()


def test_lesions_meet_the_ruler_of_their_training():
    old, new = (make_phantoms(8, 2, unit="lesion", random_state=seed) for seed in (0, 1))
    model = train(make_model(old, backbones=["profile"]), old, **QUICK)
    result, seen = validate(model, new), model.evaluation_.lines()
    lines, logs = result.lines("control/size"), np.log(seen[["diameter_mm"]])
    ruler = LogisticRegression(class_weight="balanced")
    ruler.fit((logs - logs.mean()) / logs.std(ddof=0), seen["label"])
    margins = ruler.decision_function(
        (np.log(lines[["diameter_mm"]]) - logs.mean()) / logs.std(ddof=0)
    )
    np.testing.assert_allclose(lines["score_malignant"], margins, atol=1e-3)
    assert "Against size" in result.to_html(images=False)
    (pixels, _) = result.acquisition
    assert pixels["max"] == round(max(x.patch().volume.spacing[1] for x in new.images.slices), 3)


def test_every_file_states_the_notice_and_keeps_names_as_text(model, new, tmp_path, capsys):
    path, out, odd = tmp_path / "m.fk", tmp_path / "out", "=<script>$x^$&正"
    save_model(model, path)
    noticed = load_model(path)
    noticed.notice_ = "Not for patients."
    save_model(noticed, path)
    frame = new.rename(columns={"brock": odd}).replace({"east": odd})
    frame.to_csv(data := tmp_path / "new.csv", index=False)
    assert run("validate", path, data, "--site", "hospital", "--against", odd, "--out", out) == 0
    assert noticed.notice_ in capsys.readouterr().out
    assert run("show", path) == 0 and noticed.notice_ in capsys.readouterr().out
    for file in out.rglob("[!.]*.*"):
        assert noticed.notice_ in (text := file.read_text("utf-8")), file
        assert "<script" not in text or file.suffix in (".csv", ".json")
    for name in ("roc", "sites"):
        assert odd in "".join(
            ElementTree.parse(out / f"report-charts/{name}.svg").getroot().itertext()
        )
    assert f"'{odd}" in (out / "report-tables/sites.csv").read_text("utf-8")
    within, pooled = read_csv(out / "report-tables/against.csv", numeric=["score_auc"]).itertuples()
    auc = metrics.roc_auc_score(new["label"], new["brock"])
    assert within.sites == "within" and pooled.score_auc == pytest.approx(auc)
    page = (out / "report.html").read_text("utf-8")
    assert page.index("AUC within sites") < page.index("Sensitivity") < page.index(" reaches ")

    (own := out / "report-tables/mine.csv").write_text("mine")
    assert run("validate", path, data, "--out", out) == 0
    assert own.exists() and not [*out.rglob("sites.*"), *out.rglob("against.*")]
    data = data.replace(out / "report-tables/cohort.csv")
    assert (
        run("validate", path, data, "--out", out) == 1
        and "also an input" in capsys.readouterr().err
    )


@pytest.mark.parametrize("name", ["lesions", "cohort"])
def test_a_released_model_is_validated_and_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study()
    model, answers = load_model(FIXTURES / f"release-0.2.0/{name}.fk"), f"release-0.2.0/{name}.csv"
    data = (
        ["lesions/points.csv", {}]
        if name == "lesions"
        else ["table.csv", {"join": "patients.csv", "positive": "ill"}]
    )
    result = validate(model, data[0], **data[1])
    assert (
        result.lines()["predicted"].tolist()
        == pd.read_csv(FIXTURES / answers)["predicted"].tolist()
    )
    assert ("diameter_mm" in result.against, bool(result.sites)) == (
        name == "lesions",
        name == "cohort",
    )
    assert result.save("out", images=False)
    own = model.metadata_["cross_validated"][0]["per_class"][result.question.positive]
    knows_its_order = name == "lesions"
    assert (f"sensitivity: {own['sensitivity']:.3f}" in str(show(model))) == knows_its_order


@pytest.mark.parametrize("name", ["model-format-1", "model-format-2"])
def test_an_old_model_of_slices_says_what_it_can(name):
    model = load_model(FIXTURES / f"{name}.fk")
    assert "The file does not say." in str(show(model))
    data = make_phantoms(6, 1, size=64)
    data = replace(data, labels=np.resize(model.classes_, 6))
    result = validate(model, data)
    assert result.headline["accuracy"] == pytest.approx(model.score(data.images, data.labels))
    assert "Beside its training" in result.to_html(images=False)


@pytest.mark.parametrize("classifier", [None, KernelSVM("linear"), LogisticRegression()])
def test_weights_and_contributions_rebuild_the_margin(classifier, new):
    model = trained(old := cohort(0), classifier)
    X, before = (
        as_frame(read_features(f, not_features=["age"]), ["age", "sex"]) for f in (new, old)
    )
    found, margin = predict(model, new, explain=True), model.estimator_.decision_function
    assert list(found.contributions) == ["volume", "noise", "age", "sex"]
    assert np.ptp(found.contributions.sum(axis=1) - margin(X)) < 1e-4
    assert found.rows["contributions"][0].startswith("for malignant: volume +")

    weights = show(model).weights.set_index("feature")["weight"]
    step = margin(X.assign(age=X["age"] + before["age"].std(ddof=0))) - margin(X)
    assert weights.index[0] == "volume" and weights["age"] == pytest.approx(step[0], abs=1e-4)


def test_of_three_classes_the_contributions_part_the_likeliest_two():
    frame = cohort(0, classes=("a", "b", "c"))
    model = trained(frame, LogisticRegression())
    found, table = predict(model, frame, explain=True), read_features(frame, not_features=["age"])
    scores = model.estimator_.decision_function(as_frame(table, ["age", "sex"]))
    order = np.argsort(-scores, axis=1)[:, :2]
    top = np.take_along_axis(scores - model.estimator_[-1].intercept_, order, axis=1)
    np.testing.assert_allclose(found.contributions.sum(axis=1), top[:, 0] - top[:, 1], atol=1e-6)


def test_a_curved_model_of_a_table_has_nothing_to_explain(new):
    model = trained(cohort(0), "quadratic")
    assert show(model).weights is None
    with pytest.raises(ValueError, match="linear"):
        predict(model, new, explain=True)
