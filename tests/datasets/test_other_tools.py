"""Scans that only look like CT, points from 3D Slicer and LUNA16, and workbooks."""

import json
import pickle

import cv2
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.naive_bayes import GaussianNB

from featurekit._core import spool
from featurekit._core.cells import as_variable
from featurekit.datasets import (
    Lesion,
    Volume,
    join_table,
    load_images,
    load_lesions,
    load_sources,
    read_features,
    read_volume,
    write_volume,
)
from featurekit.datasets._formats.scale import guess_scale
from featurekit.evaluation import evaluate
from tests.told import codes, message

NOISE = np.random.default_rng(0).integers(-900, 100, (40, 12, 12))


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAX_IP"]}, "a projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "PERFUSION", "RCBF"]}, "a map"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "SUBTRACTION"]}, "a map"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_MODIFIED"]}, "a map"),
        ({"RescaleType": "HU_MOD"}, "a map"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "SUB"]}, "a map"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAXIMUM"]}, "a projection"),
        ({"Modality": "MR", "RescaleType": None}, "not CT, but MR"),
    ],
)
@pytest.mark.slow
def test_what_is_not_ct_is_passed_over_or_refused(tmp_path, series, tags, message):
    with pytest.raises(ValueError, match=message):
        read_volume(series("other", NOISE[:2], **tags))
    series("ct", NOISE[2:5])
    np.testing.assert_array_equal(read_volume(tmp_path).array, NOISE[2:5])


def test_padding_is_air(tmp_path):
    scan = Volume.from_spacing(NOISE.astype("i2"), (2, 1, 1))
    scan.array[:, 0], scan.array[:, 1] = -3024, -1040
    write_volume(scan, tmp_path / "a.nii.gz")
    for volume in (read_volume(tmp_path / "a.nii.gz"), Lesion(scan).patch().volume):
        assert volume.array[0, :2, 0].tolist() == [-1024, -1040]


def nrrd(path, space, *more):
    lines = ["NRRD0005", "type: short", "dimension: 3", f"space: {space}", "sizes: 12 12 40"]
    lines += ["space directions: (1,0,0) (0,1,0) (0,0,2)", "space origin: (10,20,30)", *more]
    header = "\n".join([*lines, "endian: little", "encoding: raw", "", ""])
    path.write_bytes(header.encode() + NOISE.astype("<i2").tobytes())
    return read_volume(path)


def test_nrrd_s_space_and_units(tmp_path):
    volume = nrrd(tmp_path / "a.nrrd", "left-anterior-superior")
    np.testing.assert_array_equal(volume.array, NOISE[:, ::-1])
    np.testing.assert_allclose(volume.to_patient([0, 11, 0]), (10, -20, 30))
    volume = nrrd(tmp_path / "a.nrrd", "LPS", 'space units: "cm" "cm" "cm"')
    np.testing.assert_allclose(volume.to_patient([1, 1, 1]), (110, 210, 320))
    with pytest.raises(ValueError, match="space units are in"):
        nrrd(tmp_path / "a.nrrd", "LPS", 'space units: "in" "in" "in"')


@pytest.mark.slow
def test_only_a_lesion_near_a_gap_is_refused(series, monkeypatch):
    places = [*range(22), *np.arange(18) + 23.5]  # The second part is off the first one's grid.
    folder = series("ct", NOISE, places=places)
    rows = pd.DataFrame({"path": folder, "x_mm": 5, "y_mm": 5, "z_mm": [10, 77, 40]})
    data = load_lesions(rows, labelled=False, skip_bad=True)
    assert data.slice_numbers.tolist() == [5, 37]
    assert "unevenly spaced" in data.skipped[f"{folder} (row 3)"]
    monkeypatch.setattr(spool.os, "getpid", lambda: -3)  # As on a worker.
    for lesion, number in zip(pickle.loads(pickle.dumps(data.images)).slices, (5, 37), strict=True):
        assert lesion.patch().sample(np.zeros((1, 3))) == pytest.approx(NOISE[number, 5, 5])


@pytest.mark.parametrize("full", [1023, 4095])
def test_windowed_crops_share_one_scale(tmp_path, full):
    rng, crops = np.random.default_rng(0), []
    for n, top in enumerate([1100 / 4095 if full > 1023 else 0.97] * 2 + [1.2] * 6):
        solid = ndimage.gaussian_filter(rng.normal(size=(32, 32)), 3) > 0
        crops.append((np.where(solid, top, 0.08) + rng.normal(0, 0.004, solid.shape)).clip(0, 1))
        cv2.imwrite(tmp_path / f"{n}.png", np.round(crops[-1] * full).astype("u2"))
    assert guess_scale(np.round(crops[0] * full).astype("u2")).offset == 1024
    data = load_images(tmp_path, labelled=False)
    np.testing.assert_allclose(list(data.images), np.multiply(crops, 255), atol=0.7)
    lesions = load_lesions(tmp_path, labelled=False)
    expected = np.array([crop.max() for crop in crops]) * 1500 - 1350
    found = [lesion.patch().volume.array.max() for lesion in lesions.images.slices]
    np.testing.assert_allclose(found, expected, atol=5)


def test_a_guessed_offset_is_noted(tmp_path):
    write_volume(Volume.from_spacing((NOISE + 1024).astype("u2"), (2, 1, 1)), tmp_path / "a.nii.gz")
    for load in (load_images, load_lesions):
        assert "plus 1024" in message(load(tmp_path / "a.nii.gz"), "assumed_offset").text


@pytest.fixture
def scan(tmp_path):
    path = tmp_path / "subset0" / "1.2.3.4.nii.gz"
    path.parent.mkdir()
    write_volume(Volume.from_spacing(NOISE.astype("i2"), (2, 1, 1), (10, 20, 30)), path)
    return path


def centres(data):
    patches = [lesion.patch() for lesion in data.images.slices]
    return [patch.volume.to_patient(patch.centre).round(3).tolist() for patch in patches]


@pytest.mark.parametrize(("system", "sign"), [("LPS", 1), ("RAS", -1)])
@pytest.mark.slow
def test_slicer_s_points(tmp_path, scan, system, sign):
    points = {"F-1": [12 * sign, 25 * sign, 40], "F-2": [18 * sign, 22 * sign, 90]}
    placed = [{"label": name, "position": point} for name, point in points.items()]
    placed.append({"label": "F-3", "position": [0, 0, 0], "positionStatus": "undefined"})
    markup = {"type": "Fiducial", "coordinateSystem": system, "controlPoints": placed}
    (tmp_path / "F.mrk.json").write_text(json.dumps({"markups": [markup]}))
    lines = [f"1,{x},{y},{z},0,0,0,1,1,1,0,{name},,,2,0" for name, (x, y, z) in points.items()]
    (tmp_path / "F.fcsv").write_text("\n".join([f"# CoordinateSystem = {system}", *lines]))
    rows = pd.DataFrame({"path": scan, "diagnosis": "a", "lesion": ["F-2", "F-1"]})
    tables = [rows.assign(markups=tmp_path / name) for name in ("F.mrk.json", "F.fcsv")]
    tables.append(rows.join(pd.DataFrame([*points.values()][::-1], columns=[*system.lower()])))
    for table in tables:
        assert centres(*load_sources([table])) == [[18, 22, 90], [12, 25, 40]]
    with pytest.raises(ValueError, match=r"has 2 points.*'F-1', 'F-2'"):
        load_lesions(tables[0].drop(columns="lesion"))
    with pytest.raises(ValueError, match="never placed in row 2"):
        load_lesions(tables[2].assign(defined=[1, 0]))


def test_luna16_s_scans_are_found_beside_its_masks_of_lungs(tmp_path, scan):
    (tmp_path / "seg-lungs-LUNA16").mkdir()
    (tmp_path / "seg-lungs-LUNA16" / scan.name).touch()
    table = "seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2.3.4,12,25,40,5\n1.2.3.5,0,0,0,5\n"
    (path := tmp_path / "annotations.csv").write_text(table)
    with pytest.raises(ValueError, match=r"row 3: there is no file .*1\.2\.3\.5"):
        load_lesions(path, labelled=False)
    assert centres(load_lesions(path, labelled=False, skip_bad=True)) == [[12, 25, 40]]
    scan.unlink()
    with pytest.raises(ValueError, match=r"Move it above the scans.*'coordX'"):
        load_lesions(path, labelled=False)


def test_readers_rows_without_a_lesion_s_name(scan):
    rows = pd.DataFrame({"path": scan, "x_mm": [15, 15.5], "y_mm": 25, "z_mm": 50})
    assert "lesions_at_one_place" in codes(load_lesions(rows.assign(label="a")))
    with pytest.raises(ValueError, match="lesion of row 1 again"):
        load_lesions(rows.assign(label=["a", "b"]))


def test_a_second_sheet_is_named_and_a_merged_title_is_no_header(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our study"], [], ["patient", "label", "mm"], ["p", "a", 1], [None, "b", 2]):
        book.active.append(row)
    for cells in ("A1:C2", "A4:A5"):
        book.active.merge_cells(cells)
    book.create_sheet("more").append(["patient", "label", "mm"])
    book.create_sheet("empty")
    book.save(tmp_path / "t.xlsx")
    table = read_features(tmp_path / "t.xlsx")
    assert table.groups.tolist() == ["p", "p"]
    assert codes(table) == ["other_sheets", "title_rows"]
    assert "'more'" in message(table, "other_sheets").text


@pytest.mark.parametrize("cell", [".", "#NULL!", "#DIV/0!", ".a", "#WERT!", "#SPILL!"])
def test_a_score_with_a_missing_value_stays_a_number(cell):
    np.testing.assert_array_equal(as_variable(pd.Series(["1", cell, "3"])), [1, np.nan, 3])
    with pytest.raises(ValueError, match="the label is"):
        read_features(pd.DataFrame({"label": ["a", cell], "mm": [1.5, 2]}))


def test_older_pyradiomics_settings_are_no_features():
    table = pd.DataFrame({"label": ["a", "b"], "general_info_VoxelNum": [9, 7], "image_mean": 2.5})
    assert read_features(table).blocks[0].columns == ["image_mean"]


def test_redcap_s_repeats_may_be_lesions():
    rows = {"patient": ["p", "p"], "lesion": ["1", "2"], "label": ["a", "b"], "mm": [1.5, 2]}
    export = {"patient": "p", "redcap_repeat_instance": [None, 1, 2], "age": [61, None, None]}
    export |= {"lesion": [None, 2, 1], "lobe": [None, "RUL", "LLL"]}
    found = join_table(read_features(pd.DataFrame(rows)), pd.DataFrame(export)).rows
    assert found[["age", "lobe"]].to_numpy().tolist() == [[61, "LLL"], [61, "RUL"]]


def test_a_continuous_label_is_named_as_the_cause():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["months", "mm"])
    with pytest.raises(ValueError, match="'months' has 60 different numbers") as error:
        evaluate(GaussianNB(), read_features(table, label="months"))
    assert len(str(error.value)) < 300


def test_a_thin_mask_among_the_fine_slices_of_an_uneven_series(tmp_path, series):
    places = [*range(-100, 0, 5), *np.arange(0, 30, 2) * 1.0]  # Of 2 mm.
    folder = series("ct", NOISE[:35], places=places)
    mask = Volume.from_spacing(np.ones((1, 3, 3), "u1"), (4, 1, 1), (4, 4, 44))
    write_volume(mask, tmp_path / "m.nii.gz")
    data = load_lesions(
        pd.DataFrame({"path": [folder], "mask": tmp_path / "m.nii.gz"}), labelled=False
    )
    assert data.images.slices[0].patch().mask.sum() == 9


def test_readers_who_are_named_or_whose_masks_overlap(tmp_path, scan):
    rows = pd.DataFrame({"path": scan, "label": ["a", "b"]})
    points = rows.assign(x_mm=[12, 17], y_mm=25, z_mm=50)
    assert len(load_lesions(points).rows) == 2
    for depth in (10, 14):
        mask = Volume.from_spacing(np.ones((depth, 5, 5), "u1"), (2, 1, 1), (12, 22, 40))
        write_volume(mask, tmp_path / f"{depth}.nii.gz")
    masks = rows.assign(mask=[tmp_path / "10.nii.gz", tmp_path / "14.nii.gz"])
    for table in (points.assign(RadID=[1, 2]), masks):
        with pytest.raises(ValueError, match="lesion of row 1 again"):
            load_lesions(table)


def test_a_point_that_was_never_placed_is_not_replaced_by_another(tmp_path, scan):
    points = [{"label": "A", "position": [12, 25, 40]}, {"label": "B", "positionStatus": "missing"}]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
    rows = pd.DataFrame({"path": [scan], "markups": tmp_path / "F.mrk.json", "lesion": "B"})
    with pytest.raises(ValueError, match=r"no file .* column of markups"):
        load_lesions(rows, labelled=False)
    (tmp_path / "F.mrk.json").write_text(json.dumps({"markups": [markup]}))
    with pytest.raises(ValueError, match=r"'B' .* never placed"):
        load_lesions(rows, labelled=False)


def test_the_names_of_slicer_s_points_are_no_classes(scan):
    rows = pd.DataFrame({"path": scan, "l": [12, 18], "p": 25, "s": 50})
    rows = rows.assign(selected=1, visible=1, locked=0)
    data = load_lesions(rows.assign(label=["upper", "lower"], diagnosis=["a", "b"]))
    assert data.labels.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="no label column"):
        load_lesions(rows.assign(label=["F_1", "Nodule 2"]))


def test_dicom_s_columns_that_are_said_to_be_in_ras(scan):
    rows = pd.DataFrame({"path": [scan], "x_mm": 12, "y_mm": 25, "z_mm": 50})
    with pytest.raises(ValueError, match="Name the columns r, a, s"):
        load_lesions(rows.assign(coordinate_system="RAS"), labelled=False)


def test_luna16_s_subsets_may_be_links(tmp_path, scan):
    (tmp_path / "luna").mkdir()
    (tmp_path / "luna" / "subset0").symlink_to(scan.parent)
    (path := tmp_path / "luna" / "a.csv").write_text(
        "seriesuid,coordX,coordY,coordZ\n1.2.3.4,12,25,40"
    )
    assert centres(load_lesions(path, labelled=False)) == [[12, 25, 40]]


def test_a_number_that_is_merged_over_columns(tmp_path):
    book = openpyxl.Workbook()
    for row in (["label", "long", "short"], ["a", 1.5], ["b", 3, 2]):
        book.active.append(row)
    book.active.merge_cells("B2:C2")
    book.save(tmp_path / "t.xlsx")
    assert read_features(tmp_path / "t.xlsx").blocks[0].values.tolist() == [[1.5, 1.5], [3, 2]]


def test_a_failed_extraction_beside_a_score_is_noted():
    table = pd.DataFrame({"label": ["a", "b"], "diagnostic_score": [1, 4]})
    table = read_features(table.assign(**{name: [1.5, None] for name in ("u", "v", "w")}))
    assert "diagnostic_score" in table.blocks[0].columns
    assert codes(table) == ["sparse_rows"]


def test_a_volume_that_is_written_as_nii_can_be_read(tmp_path):
    write_volume(Volume.from_spacing(NOISE.astype("i2"), (2, 1, 1)), tmp_path / "a.nii")
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nii").array, NOISE)


def test_slicer_s_points_without_a_coordinate_system_are_lps(tmp_path, scan):
    markup = {"type": "Fiducial", "controlPoints": [{"label": "A", "position": [12, 25, 40]}]}
    (tmp_path / "F.mrk.json").write_text(json.dumps({"markups": [markup]}))
    rows = pd.DataFrame({"path": [scan], "markups": tmp_path / "F.mrk.json"})
    assert centres(load_lesions(rows, labelled=False)) == [[12, 25, 40]]
