"""What 0.2.0 wrote still opens, and its runs still score the same."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit import load_metadata, load_model, predict, save_model
from featurekit.datasets import read_features
from featurekit.evaluation import Question, compare
from tests.fixtures.make_release import FEATURES, MODELS, RUNS, run, write_study

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parent / "fixtures" / "release-0.2.0"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(path := tmp_path_factory.mktemp("release")):
        write_study()
    return path


@pytest.fixture(autouse=True)
def study(folder, monkeypatch):
    monkeypatch.chdir(folder)


def assert_same(found, released, but=()):
    """Another processor rounds differently, which the SVM's tolerance lets through."""
    old = pd.read_csv(RELEASE / released).rename(columns={"rows": "lesions"})
    kept = [name for name in old if not name.startswith(but)]
    pd.testing.assert_frame_equal(pd.read_csv(found)[kept], old[kept], atol=5e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_as_it_did(name):
    run(f"evaluate {RUNS[name]} --no-images --out out/{name}")
    # Calibrated probabilities now hold at the data's prevalence, and sites lead the sentences.
    assert_same(f"out/{name}/predictions.csv", f"{name}/predictions.csv", but="probability_")
    assert_same(f"out/{name}/features.csv", f"{name}/features.csv")
    new, old = (json.loads(Path(at, name, "results.json").read_text()) for at in ("out", RELEASE))
    if name != "cohort":
        assert (new["sentences"], new["warnings"]) == (old["sentences"], old["warnings"])
    assert compare(f"out/{name}", RELEASE / name)["p_value"] == 1


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("how", ["as it is", "saved again", "trained again"])
def test_a_model_answers_as_it_did(name, how):
    options, new = MODELS[name]
    if how == "as it is":
        Path("m.fk").write_bytes((RELEASE / f"{name}.fk").read_bytes())
    elif how == "saved again":
        save_model(load_model(RELEASE / f"{name}.fk"), "m.fk")
        assert load_metadata("m.fk") == load_metadata(RELEASE / f"{name}.fk")
    else:
        run(f"train {options} --folds 2 --no-controls --out m.fk")
    run(f"predict m.fk {new} --out p.csv")
    assert_same("p.csv", f"{name}.csv", but="probability_" if how == "trained again" else ())
    if name == "lesions" and how != "trained again":
        assert_same("p-groups.csv", f"{name}-groups.csv")
    # The release gave a patient the mean of a table's lesions.
    rows, patients = pd.read_csv("p.csv"), pd.read_csv("p-groups.csv")
    ill = rows.filter(regex="probability_(ill|malignant)").squeeze()
    assert patients[ill.name].tolist() == ill.groupby(rows["group"], sort=False).max().tolist()


def test_a_released_model_knows_its_question_in_python():
    model = load_model(RELEASE / "lesions.fk")
    assert model.question_ == Question("lesion", "malignant", "highest")
    found = predict(model, "lesions/points.csv").patients["probability_malignant"]
    expected = pd.read_csv(RELEASE / "lesions-groups.csv")["probability_malignant"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_features_are_as_they_were_and_their_made_up_lesions_are_no_key():
    turned = pd.read_csv("lesions/unnamed.csv")[::-1]
    turned.to_csv("lesions/turned.csv", index=False)
    run(f"extract {FEATURES.replace('unnamed', 'turned')} --out turned.npz")
    old, new = read_features([RELEASE / "features.npz", "turned.npz"]).blocks
    np.testing.assert_allclose(new.values, old.values, rtol=1e-4, atol=1e-4)
