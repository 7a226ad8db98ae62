"""Scans as a PACS or a converter writes them."""

import cv2
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from pydicom import Dataset, uid

from featurekit import detect
from featurekit._core.devices import NO_MEMORY
from featurekit.datasets import Volume, list_scans, read_volume, write_volume

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scan(chests):
    return chests.scans["chest-000"]


def save_series(folder, scan, series, slices=None, prefix="1", **tags):
    """Planes of a scan as one DICOM series of one study. Returns its UID."""
    folder.mkdir(parents=True, exist_ok=True)
    for at in range(len(scan.array)) if slices is None else slices:
        data = Dataset()
        data.SOPClassUID, data.Modality, data.PatientID = uid.CTImageStorage, "CT", "secret"
        data.StudyInstanceUID, data.SeriesInstanceUID = "2.25.1", f"2.25.100{series}"
        data.SOPInstanceUID = f"{data.SeriesInstanceUID}.{prefix}.{at + 1}"
        data.SeriesNumber, data.InstanceNumber = series, len(scan.array) - at
        data.ImagePositionPatient = scan.to_patient([at, 0, 0]).round(3).tolist()
        steps = scan.affine[:3, [2, 1]] / scan.spacing[:0:-1]
        data.ImageOrientationPatient, data.PixelSpacing = steps.T.ravel().tolist(), [1, 1]
        pixels = scan.array[at].astype(np.int16)
        data.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        data.RescaleSlope, data.RescaleIntercept = 1, 0
        data.update(tags)
        data.save_as(folder / f"{prefix}-{at + 1:03}.dcm", enforce_file_format=True)
    return data.SeriesInstanceUID


def thick(scan):
    return Volume(scan.array[::2], scan.affine @ np.diag([2, 1, 1, 1]))


def test_a_repeated_slice_is_dropped_and_a_different_one_is_named(scan, tmp_path):
    save_series(tmp_path, scan, 2)
    save_series(tmp_path, scan, 2, [40], prefix="2")
    np.testing.assert_array_equal(list_scans(tmp_path)[0].read().array, scan.array)
    save_series(tmp_path, Volume(scan.array + 1, scan.affine), 2, [40], prefix="2")
    with pytest.raises(ValueError, match=r"1-041\.dcm and 2-041\.dcm are different images"):
        read_volume(tmp_path)


def test_stray_pictures_are_no_scans(scan, tmp_path):
    write_volume(scan, tmp_path / "scans/a.nii.gz")
    (tmp_path / "scans/viewer").mkdir()
    for name in ("logo.png", "viewer/splash.jpg"):
        cv2.imwrite(tmp_path / "scans" / name, scan.array[50].astype(np.uint8))
    (tmp_path / "scans/cut.png").write_bytes((tmp_path / "scans/logo.png").read_bytes()[:20])
    assert [each.patient for each in list_scans(tmp_path / "scans")] == ["a"]
    for named in ("viewer", "logo.png"):
        (listed,) = list_scans(tmp_path / "scans" / named)
        assert "no whole scan" in listed.fault


def test_the_best_series_of_a_study_is_searched_once(scan, chests, tmp_path):
    study = tmp_path / "scans/Patient 7/DICOM/study"
    save_series(study / "1", scan, 1, [0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    of_thick = save_series(study / "2", thick(scan), 2)
    save_series(study / "3", scan.crop(np.s_[30:60, :, :]), 3)  # As thin, but only a part.
    save_series(study / "4", scan, 4)
    save_series(study / "5", scan, 5, [50, 51])
    marks = chests.marks.query("patient == 'chest-000'").assign(patient="Patient 7")
    found = detect(tmp_path / "scans", marks=marks)
    assert found.scans[["status", "note"]].to_numpy().tolist() == [
        ["ok", "of the 3 series of its study, series 4 was searched"]
    ]
    assert found.froc.n_scans == 1 and found.froc.at(0.5)[0] == found.froc.n_nodules == 4

    found.save(tmp_path / "out")
    page, first = (tmp_path / "out/report.html").read_text(), found.nodules.iloc[0]
    assert "scans/Patient 7/DICOM/study/4" in page and "secret" not in page
    assert f"Slice {first['slice']} (image {len(scan.array) - first['slice']})" in page

    of_one_series = marks.drop(columns="patient").assign(seriesuid=of_thick)
    assert "series 2 was" in detect(tmp_path / "scans", marks=of_one_series).scans["note"][0]


def test_marks_of_either_series_hold_and_a_damaged_series_is_named(scan, chests, tmp_path):
    uids = save_series(tmp_path / "2", thick(scan), 2), save_series(tmp_path / "3", scan, 3)
    (cut := tmp_path / "3/1-050.dcm").write_bytes(cut.read_bytes()[:9999])
    marks = chests.marks.query("patient == 'chest-000'").drop(columns="patient").iloc[[0, 1, 1]]
    found = detect(tmp_path, marks=marks.assign(seriesuid=[uids[0], *uids]))
    assert found.froc.n_nodules == 2
    assert "1-050.dcm" in found.scans["note"][0] and "series 2 was" in found.scans["note"][0]


def test_anonymous_series_without_a_frame_of_reference_may_be_of_two_patients(scan, tmp_path):
    for series in (2, 3):
        save_series(tmp_path / str(series), scan, series, range(6), PatientID="Anonymous")
    assert [each.study for each in list_scans(tmp_path)] == ["", ""]


def test_series_that_are_named_one_by_one_are_all_kept(scan, tmp_path):
    for series in (2, 3):
        save_series(tmp_path / str(series), scan, series, range(6))
    assert len({each.study for each in list_scans(tmp_path)}) == 1
    assert len({each.study for each in list_scans([tmp_path / "2", tmp_path / "3"])}) == 2


@pytest.mark.parametrize("stored", ["dcm2niix", "sagittal", "prone series"])
def test_masks_lie_on_the_grid_of_their_file(scan, tmp_path, stored):
    if stored == "prone series":
        path, flip = tmp_path / "scan", np.diag([1.0, -1, -1, 1])
        flip[1:3, 3] = np.subtract(scan.array.shape[1:], 1)
        save_series(path, Volume(scan.array[:, ::-1, ::-1], scan.affine @ flip), 2)
        source = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(path))
    else:
        write_volume(scan, path := tmp_path / "scan.nii.gz")
        order = [[0, 1], [1, -1], [2, 1]] if stored == "dcm2niix" else [[2, -1], [0, 1], [1, -1]]
        nibabel.load(path).as_reoriented(np.array(order)).to_filename(path)
        source = SimpleITK.ReadImage(path)
    detect(path).save(tmp_path / "out")
    hu = SimpleITK.GetArrayFromImage(source)
    rows, scans = (pd.read_csv(tmp_path / "out" / name) for name in ("nodules.csv", "scans.csv"))
    for name, is_dense in ((rows["mask"][0], True), (scans["lungs"][0], False)):
        mask = SimpleITK.ReadImage(tmp_path / "out" / name)
        for part in ("GetSize", "GetOrigin", "GetDirection"):
            assert getattr(mask, part)() == pytest.approx(getattr(source, part)(), abs=0.01)
        assert (np.median(hu[SimpleITK.GetArrayFromImage(mask) == 1]) > -600) == is_dense


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("featurekit.detection._studies.Lungs.of", RuntimeError("RESOURCE_EXHAUSTED: no room")),
        ("featurekit.detection._examine.outlined_findings", MemoryError()),
        ("featurekit.detection._examine.draw_lungs", cv2.error("(-4:Insufficient memory)")),
        ("featurekit.detection._detect.predict", MemoryError()),
    ],
)
def test_a_scan_that_exhausts_the_memory_does_not_end_the_batch(folder, monkeypatch, step, error):
    def once(*arguments):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(step, once)
    found = detect(folder, memory=folder / ".cache", n_jobs=1)
    assert found.scans["status"].tolist() == ["failed", "ok"]
    assert found.scans["note"][0] == NO_MEMORY and set(found.nodules.index) == {1}
