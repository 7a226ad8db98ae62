"""Masks, points and tables as other tools write them. Each folder has one synthetic case."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from featurekit._core.cells import as_variable
from featurekit.datasets import (
    join_table,
    load_images,
    load_lesions,
    read_features,
    read_mask,
    read_volume,
)
from featurekit.evaluation import evaluate
from tests.told import codes

CASES = Path(__file__).parents[1] / "fixtures" / "tool-cases"
NODULE = (-63, -31, -105)


def lesions(case, name="lesions.csv", **options):
    return load_lesions(CASES / case / name, **options)


def features(case, **options):
    return read_features(
        CASES / case / "features.csv", join=list((CASES / case).glob("patients.*")), **options
    )


def said(data):
    return " ".join(message.text for message in data.messages if message.code != "empty_masks")


@pytest.mark.parametrize(
    ("case", "voxels", "wrong", "note"),
    [
        ("mask-spline-resampled", 551, 24, "half its height"),
        # The truth is a ball, of which 4 voxels lie just outside the outlines' straight edges.
        ("rt-interpolated-planar", 3138, 4, ""),
        ("rt-through-pixel-centres", 119, 0, ""),
        ("rt-overlapping-outlines", 860, 0, ""),
        ("rt-half-outside-scan", 1309, 2, "Only 42% of"),
        ("rt-fresh-frame-uid", 543, 0, "another frame of reference"),
        ("rt-uneven-far-from-lesion", 543, 0, "missing or uneven slices"),
        ("seg-overlapping-slices-on-nifti", 1053, 0, ""),
        ("seg-lax-noalgtype", 543, 0, ""),
        ("seg-labelmap-background", 543, 0, ""),
        ("slicer-overlapping-segments", 543, 0, ""),
    ],
)
@pytest.mark.slow
def test_masks(case, voxels, wrong, note):
    data = lesions(case)
    patch = data.images.slices[0].patch()
    assert patch.mask.sum() == voxels
    assert note in said(data) if note else not said(data)
    if "uneven" not in case:
        truth = read_mask(CASES / case / "truth.nii.gz", patch.volume)
        assert (truth != patch.mask).sum() <= wrong


@pytest.mark.parametrize("name", ["lesions.csv", "with-point.csv"])
def test_outlines_on_every_other_slice_are_filled_in(name):
    data = lesions("rt-every-other-slice", name)
    patch = data.images.slices[0].patch()
    truth = read_mask(CASES / "rt-every-other-slice/truth.nii.gz", patch.volume)
    np.testing.assert_array_equal(patch.mask.any(axis=(1, 2)), truth.any(axis=(1, 2)))
    assert patch.mask.sum() == pytest.approx(3142, rel=0.04)
    assert "outlines_filled_in" in codes(data)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("slicer-same-name-twice", r"2 of its structures are called 'Nodule'.*\(1\).*\(2\)"),
        ("seg-empty-segment", "the segment 'Nodule 2' is empty"),
        ("pt-one-row-per-reader", r"row 3\): it is the lesion of row 2 again"),
        ("pt-box-3d-mm", "a box with z_min and z_max, in millimetres.*is not read"),
        ("mr-taken-as-ct", "no Hounsfield units"),
    ],
)
def test_refused_lesions(case, message):
    with pytest.raises(ValueError, match=message):
        lesions(case)


@pytest.mark.parametrize(
    ("case", "hint"),
    [("pt-ras-lands-in-other-lung", "(RAS)"), ("pt-box-as-fractions", "fractions")],
)
def test_points_that_miss_name_the_reading_that_hits(case, hint):
    assert hint in said(lesions(case))


@pytest.mark.parametrize(
    ("case", "options", "label"),
    [
        ("pt-luna16-as-published", {}, "1"),
        ("pt-slicer-table-ras", {"label": "diagnosis"}, "benign"),
        ("pt-slicer-table-ras", {}, "benign"),
    ],
)
@pytest.mark.slow
def test_points(case, options, label):
    data = lesions(case, **options)
    patch = data.images.slices[0].patch()
    np.testing.assert_allclose(patch.volume.to_patient(patch.centre), NODULE)
    assert data.labels.tolist() == [label]


def test_a_nodule_in_several_years():
    case = "pt-nodule-in-several-years"
    assert join_table(lesions(case), CASES / case / "ages.csv").rows["age"].tolist() == [60, 61]


def test_a_hidden_sheet_is_not_read():
    assert features("tb-hidden-sheet").labels.tolist() == ["benign", "malignant"] * 12


def test_spss_s_null_is_empty():
    rows = features("tb-spss-null-text").rows
    sex, ecog = as_variable(rows["sex"]), as_variable(rows["ecog"])
    assert (set(sex.dropna()), ecog.dtype, np.isnan(ecog[2])) == ({"f", "m"}, float, True)


def test_merged_cells_apply_to_each_row():
    rows = features("tb-merged-cells").rows
    assert rows[["age", "sex"]].replace("", None).notna().all(axis=None)
    assert (rows.groupby("group")[["age", "sex"]].nunique() == 1).all(axis=None)


@pytest.mark.slow
def test_mirp_s_settings_are_no_features():
    case = "tb-mirp-settings-as-features"
    header = pd.read_csv(CASES / case / "features.csv").filter(regex="^stat_")
    assert features(case, group="sample_name").blocks[0].columns == list(header)


def test_redcap_s_records_take_their_first_rows():
    table = features("tb-redcap-repeating", group="record_id")
    first = pd.read_csv(CASES / "tb-redcap-repeating/patients.csv").dropna(subset="age")
    assert table.labels.tolist() == first["diagnosis"].tolist()
    assert table.rows["age"].tolist() == first["age"].tolist()
    assert "'weight'" in said(table)
    export = pd.read_csv(CASES / "tb-redcap-repeating/patients.csv").rename(columns=str.upper)
    turned = read_features(
        CASES / "tb-redcap-repeating/features.csv", join=export.iloc[:, ::-1], group="record_id"
    )
    assert turned.rows["AGE"].tolist() == first["age"].tolist()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("tb-slicerradiomics-long", "features.csv: its features are in rows"),
        ("tb-combat-transposed", "'features' seems transposed.*one column for each patient"),
    ],
)
def test_refused_tables(case, message):
    with pytest.raises(ValueError, match=message):
        features(case)


def run(table, **options):
    return evaluate(make_pipeline(SimpleImputer(), GaussianNB()), table, n_folds=2, **options)


@pytest.mark.slow
def test_a_code_for_a_missing_age_is_found():
    result = evaluate(GaussianNB(), features("tb-missing-code"), n_folds=2, clinical=["age"])
    assert any("'age'" in text and "-9" in text for text in result.summary["warnings"])


@pytest.mark.slow
def test_failed_extractions_are_left_out_and_the_result_says_so(tmp_path):
    table = features("tb-pyradiomics-failed-cases")
    written = pd.read_csv(CASES / "tb-pyradiomics-failed-cases/features.csv")
    assert table.groups.tolist() == written.dropna()["patient"].tolist()
    run(table).save(tmp_path)
    sentence = "Left out, since they have no feature at all: 3 rows."
    assert sentence in json.loads((tmp_path / "results.json").read_text())["notes"]
    assert sentence in (tmp_path / "report.html").read_text()


def test_a_test_set_s_notes_reach_the_result():
    table = features("tb-pyradiomics-failed-cases")
    even = np.arange(len(table)) < len(table) // 2
    result = evaluate(GaussianNB(), table.subset(even), test=table.subset(~even))
    assert any(text.startswith("In the test set: Left out") for text in result.summary["notes"])


def test_slices_keep_a_mask_s_notes_on_every_load():
    for _ in range(2):
        data = load_images(CASES / "rt-half-outside-scan/lesions.csv")
        assert said(data) == "Only 42% of a mask's structure lies in its scan. See row 2."


def test_a_whole_volume_with_a_gap_is_still_refused():
    with pytest.raises(ValueError, match="slices are missing"):
        read_volume(CASES / "rt-uneven-far-from-lesion/ct")
