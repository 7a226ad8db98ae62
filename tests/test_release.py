"""What each release wrote still opens, and its runs still score the same."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit import load_metadata, load_model, predict, save_model
from featurekit.datasets import read_features
from featurekit.evaluation import Question, compare
from featurekit.preprocessing import shipped_outliner
from tests.fixtures.make_release import DETECTION, FEATURES, MODELS, ORDERS, RUNS, run, write_study

pytestmark = pytest.mark.slow

FIRST, SECOND = (Path(__file__).parent / "fixtures" / f"release-0.{n}.0" for n in (2, 3))


def pinned(names, suffix=""):
    """Each release with each of these that it wrote."""
    return [
        pytest.param(release, name, id=f"{release.name}-{name}")
        for release in (FIRST, SECOND)
        for name in names
        if (release / f"{name}{suffix}").exists()
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(path := tmp_path_factory.mktemp("release")):
        write_study()
    return path


@pytest.fixture(autouse=True)
def study(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture
def first_outliner(monkeypatch, tmp_path):
    """New models take a newer one. With the first in its place, all else must be as it was."""
    first = shipped_outliner("outliner-1")
    monkeypatch.setattr("featurekit.preprocessing._measuring.shipped_outliner", lambda _: first)
    monkeypatch.setenv("FEATUREKIT_CACHE", str(tmp_path / "cache"))


def assert_same(found, released, but=()):
    """Another processor rounds differently, which the SVM's tolerance lets through."""
    old, new = pd.read_csv(released).rename(columns={"rows": "lesions"}), pd.read_csv(found)
    kept = [name for name in old if not name.startswith(("flag", *but)) or name == "flagged"]
    if "volume_mm3" in old:  # That of a point was its outline's voxels, and is now by density.
        old["volume_mm3"] = old["volume_mm3"].mask(
            new["volume_from"] == "density", new["volume_mm3"]
        )
    pd.testing.assert_frame_equal(new[kept], old[kept], atol=5e-3)
    if "flag" in old:  # Its words may change, and a speck of a mask was not flagged.
        assert (new["flag"].isna() | new["flag_codes"].eq("tiny_mask")).equals(old["flag"].isna())


def figures(folder):
    summary = json.loads(Path(folder, "results.json").read_text())
    return pd.json_normalize(summary["results"]).set_index("model").select_dtypes("number")


@pytest.mark.parametrize(("release", "name"), pinned(RUNS))
def test_a_run_scores_as_it_did(release, name, tmp_path):
    run(f"evaluate {RUNS[name]} {ORDERS.get(name, '')} --no-images --out {tmp_path}")
    # From 0.3 on, calibrated probabilities hold at the data's prevalence.
    changed = ["probability_"] if release == FIRST else []
    assert_same(tmp_path / "predictions.csv", release / name / "predictions.csv", but=changed)
    assert_same(tmp_path / "features.csv", release / name / "features.csv")
    assert compare(tmp_path, release / name)["p_value"] == 1
    if release == SECOND:
        old = figures(release / name)
        if name == "grades":  # It gave a patient with the grades 1 and 2 the grade 1.
            old = old.filter(regex="^(?!per_group)")
        pd.testing.assert_frame_equal(figures(tmp_path)[list(old)], old, atol=5e-3)


@pytest.mark.parametrize(("release", "name"), pinned(MODELS, ".fk"))
@pytest.mark.parametrize("how", ["as it is", "saved again", "trained again"])
def test_a_model_answers_as_it_did(release, name, how, tmp_path, request):
    (options, new), order = MODELS[name], ORDERS.get(name, "")
    model = released = release / f"{name}.fk"
    if how == "saved again":
        save_model(load_model(released), model := tmp_path / "m.fk")
        assert load_metadata(model) == load_metadata(released)
    elif how == "trained again":
        request.getfixturevalue("first_outliner")
        run(f"train {options} {order} --folds 2 --no-controls --out {(model := tmp_path / 'm.fk')}")
    run(f"predict {model} {new} {order} --out {tmp_path / 'p.csv'}")

    changed = []
    if how == "trained again" and release == FIRST:
        changed = ["probability_"]
    if how == "trained again" and name == "tumours":  # Its threshold was for the other class.
        changed = ["threshold"]
    assert_same(tmp_path / "p.csv", release / f"{name}.csv", but=changed)
    # Other patients got wrong answers: by the mean of their lesions, or by a guessed order.
    is_right = name == "lesions" if release == FIRST else name not in ("grades", "tumours")
    if is_right and not changed:
        assert_same(tmp_path / "p-groups.csv", release / f"{name}-groups.csv")
    rows, patients = pd.read_csv(tmp_path / "p.csv"), pd.read_csv(tmp_path / "p-groups.csv")
    if name != "grades":
        ill = rows.filter(regex="probability_(ill|malignant|tumour|2)").squeeze()
        assert patients[ill.name].tolist() == ill.groupby(rows["group"], sort=False).max().tolist()


def test_a_released_detector_finds_what_it_did():
    """Its SVMs and its outliner are its own. The network's lungs move the scores."""
    detector = load_model(SECOND / "detector.fk")
    assert (detector.outliner, detector.lung_finder) == ("outliner-1", "lungs-1")
    run(f"detect {DETECTION} --detector {SECOND / 'detector.fk'} --out found")
    new, old = (pd.read_csv(folder / "nodules.csv") for folder in (Path("found"), SECOND))
    new, old = (table.sort_values("z_mm", ignore_index=True) for table in (new, old))
    for names, tolerance in (
        (["x_mm", "y_mm", "z_mm", "diameter_mm"], 1),
        (["nodule_score"], 0.15),
    ):
        np.testing.assert_allclose(new[names], old[names], atol=tolerance)


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
def test_a_released_model_knows_its_question_in_python(release):
    model = load_model(release / "lesions.fk")
    order = "benign", "malignant"
    assert model.question_ == Question("lesion", "malignant", "highest", order=order)
    found = predict(model, "lesions/points.csv").patients["probability_malignant"]
    expected = pd.read_csv(release / "lesions-groups.csv")["probability_malignant"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)
def test_features_are_as_they_were_and_their_made_up_lesions_are_no_key(release):
    turned = pd.read_csv("lesions/unnamed.csv")[::-1]
    turned.to_csv("lesions/turned.csv", index=False)
    run(f"extract {FEATURES.replace('unnamed', 'turned')} --out turned.npz")
    old, new = read_features([release / "features.npz", "turned.npz"]).blocks
    np.testing.assert_allclose(new.values, old.values, rtol=1e-4, atol=1e-4)
