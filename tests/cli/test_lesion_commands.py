"""The commands, with the lesion as the unit."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from featurekit import make_model
from featurekit.cli import main
from featurekit.datasets import load_lesions, make_phantoms, read_features

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve patients with two nodules each. In mixed.csv, half of them have one of each class."""
    root = tmp_path_factory.mktemp("lesions")
    make_phantoms(12, 2, unit="lesion").save(root)
    rows = pd.read_csv(root / "points.csv")
    rows.loc[:11, "patient"] = [f"mixed-{at // 4}-{at % 2}" for at in range(12)]
    for at, name in enumerate(rows["path"]):
        (root / f"{at}.nii.gz").symlink_to(root / name)
    rows.assign(path=[f"{at}.nii.gz" for at in rows.index]).to_csv(root / "mixed.csv", index=False)
    return root


@pytest.fixture(scope="module")
def model(study):
    with pytest.raises(SystemExit, match=r"^0$"):
        options = "--backbones profile --folds 3 --no-controls --no-baselines".split()  # noqa: SIM905
        main(["train", str(study / "mixed.csv"), "--out", str(study / "model.fk"), *options])
    return study / "model.fk"


def test_the_default_for_lesions(study):
    for name, extra in (("masks.csv", ["radiomics"]), ("points.csv", ["density"])):
        blocks = dict(make_model(load_lesions(study / name))[-2].transformer_list)
        assert list(blocks) == ["vgg16", "dinov2", "profile", "size", *extra]
        assert [blocks[name]["extract"].layer for name in ("vgg16", "dinov2")] == ["lesion"] * 2


def test_evaluate_compares_with_size(run, study):
    said = run("evaluate", study / "masks.csv", "--unit lesion --backbones radiomics --folds 3")
    summary = json.loads(Path("out/results.json").read_text())
    aucs = {result["model"]: result["auc"] for result in summary["results"]}
    assert summary["headline"] == "shannon/linear"
    assert summary["settings"]["sweep"]["blocks"]["radiomics"]["scale"]["class"] == "BlockScaler"
    assert {"control/lesion_blanked", "baseline/random_forest"} <= set(aucs)
    assert "control/lungs_blanked" not in aucs
    assert f"against {aucs['control/size']:.3f} for the diameter alone" in summary["sentences"][0]
    assert "24 lesions from 12 patients" in said

    lines = pd.read_csv("out/predictions.csv").query("model == 'shannon/linear'")
    ruler = roc_auc_score(lines["label"], lines["diameter_mm"])
    assert aucs["control/size"] == pytest.approx(ruler, abs=0.08)
    band = lines.query("10 <= diameter_mm < 20")
    figures = summary["size_bands"]["10 to 20 mm"]
    assert figures["rows"] == band["label"].value_counts().to_dict()
    expected = roc_auc_score(band["label"], band["score_malignant"])
    assert figures["headline"]["auc"] == pytest.approx(expected)
    page = Path("out/report.html").read_text()
    assert ("Within bands of size" in page, "No lungs" in page) == (True, False)


def test_a_diameter_column_is_the_control_and_no_feature(run, study):
    rows, scores = pd.read_csv(study / "points.csv"), []
    for diameters in (np.where(rows["label"] == "benign", 5.5, 60), np.full(24, 9.5)):
        rows.assign(Diameter_MM=diameters).to_csv(
            study / "d.csv", sep=";", decimal=",", index=False
        )
        run("evaluate", study / "d.csv", "--backbones profile --folds 3 --no-images --no-baselines")
        lines = pd.read_csv("out/predictions.csv").set_index("model")
        size = lines.loc["control/size"]
        scores.append(
            (lines.loc["shannon/linear"], roc_auc_score(size.label, size.score_malignant))
        )
    np.testing.assert_array_equal(*(lines["score_malignant"] for lines, _ in scores))
    assert [auc for _, auc in scores] == pytest.approx([1, 0.5], abs=0.1)


def test_predict_answers_for_each_lesion_and_patient(run, study, model):
    said = run("predict", model, study / "mixed.csv")
    lesions, patients = pd.read_csv("predicted.csv"), pd.read_csv("predicted-groups.csv")
    assert (lesions["predicted"] == pd.read_csv(study / "mixed.csv")["label"]).mean() > 0.85
    assert lesions["lesion"].tolist() == [1, 2] * 12
    highest = lesions.groupby("group", sort=False)["probability_malignant"].max()
    np.testing.assert_allclose(patients["probability_malignant"], highest)
    assert "most likely malignant" in said
    assert "trained on lesions" in run("predict", model, study, "--unit slice", status=1)


def test_a_model_remembers_its_unit_explains_and_flags(run, study, model):
    (study / "one.csv").write_text("\n".join((study / "masks.csv").read_text().splitlines()[:2]))
    distance = np.linalg.norm(np.indices((60, 60, 60)) - 29.5, axis=0) * 2
    mass = np.where(distance < 35, 30, -850) + np.random.default_rng(0).normal(0, 15, (60,) * 3)
    nibabel.save(nibabel.Nifti1Image(mass.astype("i2"), np.diag([2, 2, 2, 1])), "mass.nii")
    run("predict", model, study / "one.csv", "mass.nii --explain")
    lines = pd.read_csv("predicted.csv").fillna({"flag": ""})
    too_large = "the diameter in the image is 71 mm; the largest in training was 21"
    assert lines["flag"].tolist() == ["", too_large]
    assert "lesion_share" not in lines
    assert len(list(Path("predicted-explained").glob("*.png"))) == 2


def test_extract_writes_one_row_a_lesion(run, study):
    run("extract", study / "points.csv", "--backbones profile --out f.csv")
    table = read_features("f.csv")
    assert (len(table), list(table.rows["lesion"][:3])) == (24, ["1", "2", "1"])
    assert "shannon/linear reaches" in run("evaluate --features f.csv --folds 3 --no-baselines")


def test_what_does_not_fit_lesions_is_refused(run, study, scans):
    points = study / "points.csv"
    assert "--roi has no effect on lesions" in run("evaluate", points, "--roi none", status=1)
    assert "--unit lesion" in run("extract", scans, "--backbones profile", status=1)


def test_crops_as_slices_point_to_lesions(run, study):
    assert "use --unit lesion" in run("evaluate", study / "phantom-000.nii.gz", status=1)


def test_runs_on_masks_and_on_points_compare_and_stored_features_can_meet_size(run, study):
    rows, quick = pd.read_csv(study / "points.csv"), "--folds 3 --no-images --no-baselines"
    rows.assign(z_mm=rows["z_mm"] + 2)[::-1].to_csv(study / "turned.csv", index=False)
    for name in ("masks", "turned"):
        run(
            "evaluate",
            study / f"{name}.csv",
            f"--unit lesion --backbones profile {quick}",
            f"--no-controls --out {name}",
        )
    assert "24 rows from 12 groups" in run("compare masks turned")
    assert json.loads(Path("masks/results.json").read_text())["question"]["positive"] == "malignant"
    run("extract", study / "points.csv", "--backbones profile --out f.csv")
    assert "Nothing here says whether" in run("evaluate --features f.csv --verbose", quick)
    rows[["patient", "lesion"]].assign(diameter_mm=np.arange(24) + 4).to_csv("d.csv", index=False)
    assert "for the diameter alone" in run("evaluate --features f.csv --join d.csv", quick)


def test_joining_to_lesions(run, study, model):
    rows = pd.read_csv(study / "points.csv")
    rows["lesion"] = [f"n{at}" for at in rows.index]
    rows.drop(columns=["patient", "label"]).to_csv(study / "bare.csv", index=False)
    known = rows[["lesion", "patient", "label"]]
    known.assign(label=known["label"].where(rows.index < 9)).to_csv("known.csv", index=False)
    run("predict", model, study / "bare.csv", "--join known.csv")
    assert pd.read_csv("predicted.csv")["group"].tolist() == rows["patient"].tolist()
    rows[["path", "lesion"]].to_csv(study / "unlocated.csv", index=False)
    said = run("predict", model, study / "unlocated.csv", "--join", study / "bare.csv", status=1)
    assert "locate lesions only in the manifest" in said


def test_a_model_of_a_plain_table_predicts_and_no_patient_is_a_site(run):
    rng, labels = np.random.default_rng(0), np.arange(30) % 2
    table = pd.DataFrame({"PatientName": [f"Name {n}" for n in range(30)], "label": labels})
    table.assign(a=rng.normal(9 * labels), mm=[1.25, 12.5, 2.5] * 10).to_csv("t.csv", index=False)
    run("train --features t.csv --site mm --folds 3 --no-baselines")
    run("predict model.fk --features t.csv")
    assert (pd.read_csv("predicted.csv")["predicted"] == labels).mean() > 0.9
    assert "name patients" in run("evaluate --features t.csv --site PatientName", status=1)
