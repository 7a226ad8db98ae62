"""A cohort study from the command line."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit import load_model
from featurekit.datasets import load_images
from featurekit.tables import read_csv

pytestmark = pytest.mark.slow

STUDY = "--features lesions.csv --join patients.csv --folds 2 --no-baselines"


@pytest.fixture
def tables(run):
    rng, ill = np.random.default_rng(0), np.arange(30) % 2
    names = [f"Zzyzx{number}" for number in range(30)]
    patients = pd.DataFrame({"PatientName": names, "diagnosis": ill * 1.0, "born": "Zzyzx"})
    patients["age"], patients["sex"] = rng.normal(60 + 9 * ill, 9), rng.choice(["f", "<b>m"], 30)
    patients["centre"] = np.repeat(["=1+1", "<i>b"], 15)
    lesions = pd.DataFrame(
        rng.normal(np.tile(ill, 2)[:, None], size=(60, 3)), columns=["=a", "b", "c"]
    )
    lesions = lesions.assign(PatientName=names * 2, lesion=np.repeat([1, 2], 30))
    patients.to_csv("patients.csv", index=False)
    lesions.to_csv("lesions.csv", index=False)
    return lesions, patients


def model_content(path="model.fk"):
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


def test_a_study_writes_only_the_columns_that_it_names_and_as_text(run, tables):
    printed = run("evaluate", STUDY, "--clinical age,sex --site centre --positive 1.0")
    printed += run("train", STUDY, "--clinical age,sex --site centre")
    printed += run("predict model.fk lesions.csv --join patients.csv")
    written = [*Path("out").rglob("*.*"), *Path().glob("predicted*")]
    assert len(written) > 6
    for content in (printed.encode(), model_content(), *(path.read_bytes() for path in written)):
        assert b"Zzyzx" not in content and "Zzyzx".encode("utf-32-le") not in content
    for name in ("out/predictions.csv", "predicted.csv"):
        frame = read_csv(name)
        assert set(frame["site"]) == {"=1+1", "<i>b"} and set(frame["lesion"]) == {"1", "2"}
    assert not any(b",=" in path.read_bytes() for path in written if path.suffix == ".csv")
    page = Path("out/report.html").read_text()
    assert "&lt;i&gt;b" in page and "<i>b" not in page and "<b>" not in page


def test_a_model_of_a_table_finds_its_columns_by_name(run, tables):
    lesions, patients = tables
    run("train", STUDY, "--clinical age,sex --no-controls")
    new = lesions.merge(patients).drop(columns="diagnosis").iloc[:3, ::-1]
    new.loc[0, "b"], new.loc[1, "sex"], new["age"] = np.nan, "other", np.nan
    new.to_csv("new.csv", index=False)
    printed = run("predict model.fk --features new.csv")
    found = pd.read_csv("predicted.csv")["probability_1"]
    np.testing.assert_allclose(found, load_model("model.fk").predict_proba(new)[:, 1])
    assert "4 empty cells (b 1, age 3)" in printed and "never saw: 'other'" in printed

    new.drop(columns=["c", "sex"]).to_csv("new.csv", index=False)
    assert "needs: 'c', 'sex'" in run("predict model.fk --features new.csv", status=1)
    assert "takes a table" in run("predict model.fk", status=1)


def test_clinical_columns_can_be_the_whole_study(run, tables):
    run("evaluate --features patients.csv --clinical age,sex --folds 2 --no-baselines")
    assert set(read_csv("out/features.csv")["block"]) == {"clinical"}


def test_the_old_model_for_tables_is_still_to_be_had(run, tables):
    run("evaluate", STUDY, "--kernel quadratic --no-normal-scores --no-equal-blocks --no-controls")
    summary = json.loads(Path("out/results.json").read_text())
    sweep = summary["settings"]["sweep"]
    assert summary["headline"] == "shannon/quadratic"
    assert sweep["classifier"]["standardise"] and "NormalScores" not in json.dumps(sweep)


def test_images_take_their_label_and_clinical_columns_from_a_joined_table(run, scans):
    rows = load_images(scans).rows.rename(columns={"group": "patient", "label": "grade"})
    rows[["path", "patient"]].to_csv("m.csv", index=False)
    patients = rows[["patient", "grade"]].drop_duplicates().assign(age=range(50, 59))
    patients.to_csv("p.csv", index=False)
    options = "m.csv --join p.csv --backbones texture --folds 2 --no-controls"
    assert "no column 'stage' (--label)" in run("train", options, "--label stage", status=1)
    assert "alone/clinical" in run("train", options, "--label grade --clinical age")
    assert b"secret" not in model_content()
    run("predict model.fk m.csv --join p.csv")
    assert set(read_csv("predicted.csv")["predicted"]) <= set(rows["grade"])
    assert "needs: 'age'" in run("predict model.fk m.csv", status=1)
    assert "takes images" in run("predict model.fk --features p.csv", status=1)


def test_an_error_gives_no_python_advice(run, tables):
    error = run("evaluate --features lesions.csv", status=1)
    assert "name it with --label. " in error and "Python" not in error
