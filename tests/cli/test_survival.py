"""Time to event, from the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit import survival
from featurekit.datasets import make_phantoms

TABLE = "--features features.csv --join patients.csv"
OUTCOME = "--time days --event status --event-value Dead"


@pytest.fixture
def tables(run):
    rng, n = np.random.default_rng(0), 90
    features = pd.DataFrame(rng.normal(size=(n, 4)), columns=["<b>f", "=g", "h", "i"])
    features["patient_name"] = [
        f"Secret {chr(65 + at % 26)}{chr(65 + at // 26)}" for at in range(n)
    ]
    features["volume"] = rng.lognormal(size=n)
    days = np.ceil(rng.exponential(500 / np.exp(1.5 * features["<b>f"])))
    patients = features[["patient_name"]].assign(
        days=days.clip(max=900),
        status=np.where(days < 900, "Dead", "Alive"),
        age=rng.integers(50, 80, n),
        centre=rng.choice(["=1+1", "<i>b"], n),
    )
    features.to_csv("features.csv", index=False)
    patients.to_csv("patients.csv", index=False, sep=";")


def test_evaluate_leads_with_the_verdict_and_writes_users_text_as_text(run, tables):
    shown = run(f"evaluate {TABLE} {OUTCOME} --clinical age --site centre --size volume --folds 3")
    summary = json.loads(Path("out/results.json").read_text(encoding="utf-8"))
    assert shown.startswith("The features add to size and the clinical columns: Harrell's C within")
    assert f"{summary['c_index']:.3f}" in shown.splitlines()[0]

    columns = {"time": "days", "event": "status", "clinical": ["age"], "site": "centre"}
    table = survival.read_cohort("features.csv", join="patients.csv", **columns)
    same = survival.evaluate(None, table, event_value="dead", size="volume", n_folds=3, **columns)
    assert same.c_index == summary["c_index"]

    files = {p.name: p.read_text(encoding="utf-8") for p in Path("out").rglob("*.*")}
    assert {"survival.svg", "calibration.svg", "sites.svg", "survival.csv"} <= set(files)
    assert "Secret" not in shown + "".join(files.values())
    assert "<i>b" not in files["report.html"] + files["sites.svg"]
    assert "<b>f" not in files["report.html"]
    assert "'=1+1" in files["predictions.csv"]
    assert "'=g" in files["features.csv"]
    for word in ("imputed", "scaled", "selection", "ridge penalty", "Bayesian bootstrap"):
        assert word in files["report.html"].partition("<blockquote>")[2]
    assert "only classes are compared" in run("compare out out", status=1)


def test_options_without_an_effect_are_refused(run, tables):
    for option in ("--label status", "--kernel linear", "--nested", "--against age", "--test x"):
        assert "has no effect" in run(f"evaluate {TABLE} {OUTCOME} {option}", status=1)
    assert "give both" in run(f"train {TABLE} --time days", status=1)
    assert "without --time" in run(f"evaluate {TABLE} --label status --horizon 9", status=1)
    assert "with --event-value" in run(f"evaluate {TABLE} --time days --event status", status=1)
    assert "'died' (--event)" in run(f"evaluate {TABLE} --time days --event died", status=1)
    assert "model of classes" in run("validate lidc features.csv --time days", status=1)


def test_a_model_of_lesions_is_trained_shown_used_and_validated(run):
    make_phantoms(18, 2, unit="lesion").save(".")
    lesions = pd.read_csv("masks.csv").drop(columns="label")
    patients = lesions[["patient"]].drop_duplicates()
    number = np.arange(18)
    patients = patients.assign(days=50 + number * 137 % 400, died=1 * (number % 7 > 0), age=number)
    patients.to_csv("patients.csv", index=False)
    lesions[:28].to_csv("old.csv", index=False)
    lesions[24:].to_csv("new.csv", index=False)

    options = "--join patients.csv --time days --event died --clinical age --folds 2"
    shown = run(f"train old.csv {options} --backbones profile,size --verbose")
    assert "judged by the largest" in shown
    assert "14 patients, of whom 12 had the event" in run("show model.fk")
    run("predict model.fk new.csv --join patients.csv")
    predicted = pd.read_csv("predicted.csv")
    assert predicted["n_rows"].tolist() == [2] * 6
    assert "was trained on them: 2 patients" in run("validate model.fk new.csv --join patients.csv")
    validated = pd.read_csv("validated/predictions.csv").query("model == 'model'")
    np.testing.assert_allclose(validated["risk"], predicted["risk"][2:], atol=1e-6)
    assert "has no effect" in run("predict model.fk new.csv --explain", status=1)
