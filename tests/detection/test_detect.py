"""From whole scans to nodules.csv, masks and a page, and from those to a model."""

import contextlib
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK

from benchmarks.edits import apical_mass
from featurekit import detect, load_model, make_model, predict, save_model, train
from featurekit._core.shipped import SHIPPED
from featurekit.cli import main
from featurekit.datasets import Volume, load_lesions, make_phantoms, read_volume, write_volume
from featurekit.detection import NoduleDetector, find_lungs
from featurekit.preprocessing import NO_NODULE

pytestmark = pytest.mark.slow

POINT = ["x_mm", "y_mm", "z_mm"]


def nearest(findings, mark):
    own = findings[findings["patient"] == mark["patient"]]
    return own.iloc[np.linalg.norm(own[POINT] - mark[POINT].astype(float), axis=1).argmin()]


def test_every_kind_of_nodule_is_found_and_measured(chests, found):
    assert set(chests.marks["kind"]) == {"solid", "on the wall", "ground glass", "mass"}
    assert found.froc.at(0.5)[0] == 9 and found.froc.at(0.5)[1] <= 3
    for _, mark in chests.marks.iterrows():
        row, mask = nearest(found.nodules, mark), chests.masks[mark["patient"]] == mark["lesion"]
        assert row["diameter_mm"] == pytest.approx(mark["diameter_mm"], abs=2.5, rel=0.2)
        assert row["volume_mm3"] == pytest.approx(2 * mask.sum(), rel=0.25)
        assert row["mean_hu"] == pytest.approx(
            chests.scans[mark["patient"]].array[mask].mean(), abs=170
        )
    for _, own in found.nodules.groupby("patient"):
        assert own["nodule_score"].is_monotonic_decreasing and own["nodule_score"].min() >= 0.5
    assert found.scans["status"].tolist() == ["ok", "ok"]


def test_nodules_csv_is_a_manifest_that_gives_the_same_answers(found, tmp_path):
    found.save(tmp_path)
    table = pd.read_csv(tmp_path / "nodules.csv")
    assert list(table)[:11] == [
        "path",
        "patient",
        "lesion",
        *POINT,
        "mask",
        "structure",
        "diameter_mm",
        "volume_mm3",
        "mean_hu",
    ]
    again = predict(load_model("lidc"), tmp_path / "nodules.csv").rows
    for name in ("diameter_mm", "volume_mm3", "mean_hu", "mass_mg", "probability_malignant"):
        np.testing.assert_allclose(again[name], table[name], atol=1e-3)
    assert table["note"].str.contains("radiologists would rate").all() and again["note"].equals(
        table["note"]
    )

    # The user adds labels, and no later run takes them away.
    table.assign(label=np.resize(["benign", "malignant"], len(table))).to_csv(
        tmp_path / "nodules.csv", index=False
    )
    assert all(lesion.has_mask for lesion in load_lesions(tmp_path / "nodules.csv").images.slices)
    with pytest.raises(ValueError, match=r"nodules\.csv may hold your own work"):
        found.save(tmp_path)


@pytest.mark.parametrize("has_codes", [True, False])
def test_a_doubted_finding_stays_flagged_under_its_mask(found, tmp_path, has_codes):
    flags = [f"{NO_NODULE}. My own words", *[""] * (len(found.nodules) - 1)]
    nodules = found.nodules.assign(flag=flags, flag_codes="no_nodule")  # A cleared flag counts.
    replace(found, nodules=nodules if has_codes else nodules.drop(columns="flag_codes")).save(
        tmp_path
    )
    again = predict(load_model("lidc"), tmp_path / "nodules.csv").rows["flag"]
    assert [NO_NODULE in flag for flag in again] == list(map(bool, flags))
    assert "My own words" not in again[0]


@pytest.mark.parametrize("pattern", ["lesser.csv", "masks/*"])
def test_other_corrections_are_kept_too(found, tmp_path, pattern):
    found.save(tmp_path)
    (own := tmp_path / "report-2024.html").write_text("mine")
    found.save(tmp_path)
    (corrected := next(tmp_path.glob(pattern))).write_text("corrected")
    with pytest.raises(ValueError, match=f"{corrected.name} may hold your own work"):
        found.save(tmp_path)
    assert (own.read_text(), corrected.read_text()) == ("mine", "corrected")


def test_itk_finds_each_point_in_its_mask(found, folder, tmp_path):
    found.save(tmp_path)
    found.save(tmp_path)
    for row in pd.read_csv(tmp_path / "nodules.csv").itertuples():
        mask, scan = (SimpleITK.ReadImage(tmp_path / name) for name in (row.mask, row.path))
        assert (
            mask[mask.TransformPhysicalPointToIndex((row.x_mm, row.y_mm, row.z_mm))]
            == row.structure
        )
        assert (mask.GetSize(), mask.GetOrigin()) == (scan.GetSize(), scan.GetOrigin())


def test_the_page_shows_each_finding_and_says_what_it_is_not(found, tmp_path):
    named = replace(found, scans=found.scans.assign(patient="<b>x</b>"))
    named.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/jpeg") == len(found.nodules) + len(found.lesser) + len(
        found.scans
    )
    assert "radiologists would rate" in page and "no diagnosis" in page and "FROC" in page
    assert "<b>x" not in page and "prove little" in page
    named.save(tmp_path, images=False)
    assert "data:image/jpeg" not in (tmp_path / "report.html").read_text()


def test_every_scan_is_accounted_for_and_a_bad_one_stops_nothing(chests, tmp_path, capsys):
    scan = chests.scans["chest-000"]
    thick = Volume(scan.array[::4], scan.affine @ np.diag([4, 1, 1, 1]))
    belly = replace(
        scan, array=np.where(scan.array[:1] > -500, scan.array[:1], -1000).repeat(20, 0)
    )
    for name, volume in {
        "belly": belly,
        "part": scan.crop(np.s_[30:55, :, :]),
        "thick": thick,
    }.items():
        write_volume(volume, tmp_path / "scans" / f"{name}.nii.gz")
    whole = (tmp_path / "scans" / "thick.nii.gz").read_bytes()
    (tmp_path / "scans" / "cut.nii.gz").write_bytes(whole[: len(whole) // 2])
    with contextlib.chdir(tmp_path), pytest.raises(SystemExit, match=r"^0$"):
        main(["detect", "scans", "nowhere", "--out", "deep/found"])
    table = pd.read_csv(tmp_path / "deep/found/scans.csv").set_index("patient")
    assert table["status"].to_dict() == {
        "belly": "no lungs",
        "cut": "failed",
        "part": "limited",
        "thick": "limited",
        "nowhere": "failed",
    }
    assert (
        "only part of the lungs" in table["note"]["part"] and "8 mm apart" in table["note"]["thick"]
    )
    assert table["nodules"].isna().tolist() == table["status"].isin(["failed", "no lungs"]).tolist()
    assert table["path"]["thick"] == "../../scans/thick.nii.gz"
    assert "Not searched: 3 scans" in capsys.readouterr().out


def test_cached_candidates_give_the_same_and_are_not_sought_again(found, folder, monkeypatch):
    monkeypatch.setattr("featurekit.detection._detector.find_candidates", None)
    pd.testing.assert_frame_equal(detect(folder, memory=folder / ".cache").nodules, found.nodules)


def test_workers_give_the_same(found, folder):
    spread = detect(folder, n_jobs=2, memory=folder / ".cache")
    pd.testing.assert_frame_equal(spread.nodules, found.nodules)


def test_a_model_of_ones_own_scores_the_findings(folder):
    data = make_phantoms(6, 2, unit="lesion")
    model = train(make_model(data, backbones=["profile"]), data, n_folds=2, controls=False)
    own = detect(folder / "chest-000.nii.gz", model=model, memory=folder / ".cache")
    assert "note" not in own.nodules and "lidc" not in repr(own)
    with pytest.raises(ValueError, match="is given as detector="):
        detect(folder, model=NoduleDetector.shipped())


def test_a_detector_is_trained_on_ones_own_marks(tmp_path, chests, folder):
    own = make_phantoms(3, 8, unit="scan", random_state=5)
    save_model(NoduleDetector().fit(own.scans, own.marks), tmp_path / "mine.fk")
    found = detect(
        folder, detector=tmp_path / "mine.fk", marks=chests.marks, memory=folder / ".cache"
    )
    assert found.froc.cpm > 0.7
    with pytest.raises(ValueError, match="three scans or more"):
        NoduleDetector(memory=folder / ".cache").fit(folder, chests.marks)


def test_pasted_nodules_lie_where_their_marks_say(chests):
    scans, nodules = {"chest-000": chests.scans["chest-000"]}, make_phantoms(2, 2, unit="lesion")
    ((plain, pasted),) = NoduleDetector(copies=1).lessons(scans, chests.marks, nodules=nodules)
    assert len(pasted.marks.nodules) == len(plain.marks.nodules) + len(pasted.pasted) > 12
    taught = np.vstack(
        [pasted.candidates[name].points[pasted.labels(name) == 1] for name in pasted.candidates]
    )
    assert pasted.marks.hits(taught).any(axis=0).mean() > 0.85


def test_cropping_one_voxel_changes_no_finding(chests, found):
    whole = found.nodules.loc[[1]].query("nodule_score > 0.8")
    cropped = detect(chests.scans["chest-001"].crop(np.s_[1:, 1:, 1:])).nodules
    for _, row in whole.iterrows():
        again = nearest(cropped.assign(patient=row["patient"]), row)
        assert np.linalg.norm(again[POINT] - row[POINT]) < 1.5
        assert again["nodule_score"] == pytest.approx(row["nodule_score"], abs=0.1)


def test_a_mass_at_the_apex_is_one_finding(chests):
    scan = chests.scans["chest-000"]
    edited, mass = apical_mass(scan, find_lungs(scan), diameter=70)
    found = detect(edited)
    (number,) = set(found.examined[0].labels().array[mass]) - {0}
    row = found.nodules.set_index("lesion").loc[number]
    assert row["side"] == "right" and row["volume_mm3"] == pytest.approx(2 * mass.sum(), rel=0.4)


def test_no_summary_leaves_out_a_flag(found, tmp_path):
    flags = found.nodules["flag"] != ""
    assert f"Flagged: {flags.sum()} finding" in found.summary and flags.any()
    assert found.scans["flagged"].tolist() == flags.groupby(level=0).sum().tolist()
    found.save(tmp_path)
    table = (
        (tmp_path / "report.html").read_text().partition('id="scans"')[2].partition("</table")[0]
    )
    assert "mm (flagged)" in table


def test_what_ships_is_small_and_holds_no_lesions_row():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 5e6
    assert load_model("lidc").estimator_[-1].machines_["vectors"].shape[0] == 1
    for path in SHIPPED.glob("*.fk"):
        with zipfile.ZipFile(path) as archive:
            text = archive.read("featurekit.json") + archive.read("schema.json")
        assert b"LIDC-IDRI-" not in text and b"/tmp" not in text


def test_a_real_tumour_is_ranked_first_and_no_identity_appears(real_data, tmp_path):
    found = detect(real_data / "scans/lung1-001/ct")
    tumour = found.nodules.iloc[0]
    assert (
        np.linalg.norm(np.subtract([tumour[axis] for axis in POINT], [82.4, -198.8, -456.8])) < 30
    )
    assert tumour["diameter_mm"] > 45
    for path in found.save(tmp_path):
        assert path.is_dir() or "LUNG1-001" not in path.read_text()
    assert (
        read_volume(real_data / "scans/lung1-001/ct").array.shape
        == found.examined[0].labels().array.shape
    )
