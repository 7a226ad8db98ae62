"""Folders that hold more than the scan, and the study cases."""

import shutil

import cv2
import nibabel
import numpy as np
import pytest
from pydicom import uid

from featurekit.datasets import load_images, read_volume
from tests.told import codes, message

DISC = [32, 23]  # The row and column of the study cases' nodule.


@pytest.fixture
def case(study_cases):
    def load(name, **options):
        manifest = study_cases / name / "manifest.csv"
        source = manifest if manifest.exists() else manifest.parent
        return load_images(source, labelled=False, **options)

    return load


def is_upright(pixels, reference):
    """The cases have a white bar in one corner, and some are moved by a few pixels."""
    moved = [np.roll(reference, n, axis) for n in range(4) for axis in (0, 1)]
    return any((np.abs(pixels.astype(int) - each) > 9).mean() < 0.01 for each in moved)


@pytest.mark.parametrize(
    ("name", "count", "passed_over"),
    [
        ("dose-screen", 3, {"screenshots and pages of text": 2}),
        ("coronal-reformat", 3, {"reformats and projections": 2}),
        ("pet-and-ct", 3, {"PET and other modalities": 3}),
        ("multiframe-localizer", 3, {"scout views": 1}),
        ("exported-twice", 3, {"second copies": 3}),
        ("mask-beside-image", 6, {"masks": 2}),
        ("prone-series", 6, None),
        ("mirrored-series", 3, None),
        ("prone-multiframe", 3, None),
        ("nifti-offset-8192", 3, None),
        ("zero-sform", 4, None),
        ("mhd-tree", 4, None),
        ("nrrd-class-lost", 6, None),
    ],
)
@pytest.mark.slow
def test_only_the_scan_is_read_and_upright(case, reference, name, count, passed_over):
    data = case(name)
    assert len(data) == count
    if passed_over:
        told = message(data, "files_passed_over")
        assert told.count == sum(passed_over.values())
        assert all(f"{reason}: {n}" in told.text for reason, n in passed_over.items())
    else:
        assert "files_passed_over" not in codes(data)
    assert all(is_upright(pixels, reference) for pixels in data.images)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("iodine-map", "other units than Hounsfield"),
        ("nifti-zyx-identity", "affine is the identity"),
        ("one-coronal-slice", "not axial"),
        ("mask-identity-affine", "outside the image"),
        ("mask-for-series", "outside the image"),
        ("zip", "unzip it first"),
    ],
)
def test_refused_cases(case, name, message):
    with pytest.raises(ValueError, match=message):
        case(name)


def test_the_mask_is_on_the_nodule(case):
    for mask in case("prone-multiframe").masks:
        np.testing.assert_allclose(np.argwhere(mask).mean(axis=0), DISC, atol=0.1)


@pytest.mark.parametrize("name", ["ground-glass-crop", "lung-masked"])
def test_parts_of_scans_are_windowed(case, study_cases, name):
    hu = nibabel.load(next((study_cases / name).iterdir())).get_fdata().T
    np.testing.assert_allclose(list(case(name).images), (hu + 1350) / 1500 * 255, atol=0.51)


def test_the_other_cases(case, study_cases):
    assert case("padding-range").images[0][:4, :4].max() == 0
    assert read_volume(study_cases / "padding-range").array[0, 0, 0] == -1024
    assert len(set(load_images(study_cases / "nrrd-class-lost").labels)) == 3
    assert case("float-slice").slice_numbers.tolist() == [2, 0]
    data = case("pyradiomics-label-manifest", label="diagnosis")
    assert list(dict.fromkeys(data.labels)) == ["benign", "malignant"]
    assert data.schema.columns["structure"] == ["Label"]


@pytest.fixture
def scan(hu):
    return np.stack([np.roll(hu, n, axis=1) for n in range(3)])


def test_extras_beside_a_series_and_by_themselves(tmp_path, series, dicom, scan, reference):
    series("a/p1/ct", scan)
    dicom("a/p1/map", RescaleType="MGML")
    dicom("a/p1/mip", ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"])
    page = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImagePositionPatient": None}
    dicom("a/p1/dose", StudyInstanceUID="1.9", **page)
    for name in ("a/p1/ct/key.png", "a/p1/Screenshots/1.jpg", "a/p2/1.png", "b/p3/1.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / name), reference)
    dicom("b/p4/1", PatientID="other", **page)
    data = load_images(tmp_path)
    kept = {path.removeprefix(f"{tmp_path}/").rpartition("/")[0] for path in data.paths}
    assert (len(data), kept) == (6, {"a/p1/ct", "a/p2", "b/p3", "b/p4"})
    assert message(data, "files_passed_over").count == 5


def test_a_copy_under_another_label_stays_for_the_audit(tmp_path, series, scan):
    shutil.copytree(series("a", scan), tmp_path / "b")
    assert len(load_images(tmp_path)) == 6
    assert len(read_volume(tmp_path).array) == 3


def test_a_picture_that_is_named_and_drawn_as_a_mask(tmp_path, reference):
    for name, pixels in {
        "1": reference,
        "1_mask": (reference > 99) * 255,
        "2_roi": reference,
    }.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), pixels.astype(np.uint8))
    paths = load_images(tmp_path, labelled=False).paths
    assert [path.rpartition("/")[2] for path in paths] == ["1.png", "2_roi.png"]


def test_several_series_are_listed_and_chosen(tmp_path, series, scan):
    series("p/thin", scan, SeriesDescription="Lung for Zebedee")
    series("p/thick", scan[:2])
    with pytest.raises(ValueError, match=r"(?s)holds 2 series.*series 2: 2 slices") as error:
        read_volume(tmp_path)
    assert "Zebedee" not in str(error.value)
    for name in (1, "1.2.3.1", "lung for zebedee", "thin"):
        assert len(read_volume(tmp_path, series=name).array) == 3
    with pytest.raises(ValueError, match="no series '7'"):
        read_volume(tmp_path, series=7)
    data = load_images(tmp_path / "p", labelled=False)
    assert (len(set(data.volume_ids)), len(set(data.groups))) == (2, 1)


def test_a_series_column_chooses_and_is_no_group(tmp_path, series, scan):
    for patient in "pq":
        series(f"{patient}/1", scan, PatientID=patient, SeriesNumber=4)
        series(f"{patient}/2", scan[:2], PatientID=patient, SeriesNumber=5)
    (tmp_path / "m.csv").write_text("path,label,series\np,x,5\nq,y,5\n")
    data = load_images(tmp_path / "m.csv")
    assert (len(data), len(set(data.groups)), data.group_source) == (4, 2, "dicom")


def test_a_neutral_id_is_stable_and_needs_the_key(tmp_path, series, scan, monkeypatch):
    for folder, patient, study in [("a/p/1", "7", 1), ("a/p/2", "7", 2), ("b/q/1", "8", 3)]:
        series(folder, scan, PatientID=patient, StudyInstanceUID=f"1.{study}")

    def name(source, **options):
        return load_images(tmp_path / source, **options).groups[0]

    names = {name(""), name("", every=2), name("a/p/2"), name("a/p/1/2.dcm")}
    assert names == set(load_images(tmp_path / "a/p", labelled=False).groups)
    assert len(names) == 1
    monkeypatch.delenv("FEATUREKIT_KEY")
    monkeypatch.setattr("platformdirs.user_config_path", lambda name: tmp_path / ".config")
    assert name("b") != name("a/p/1") == name("") not in names
    monkeypatch.setenv("FEATUREKIT_KEY", (key := tmp_path / ".config/key").read_text())
    with_the_same_key = name("")
    monkeypatch.delenv("FEATUREKIT_KEY")
    assert (name(""), key.parent.stat().st_mode & 0o077) == (with_the_same_key, 0)


def test_pages_stored_as_ct_are_passed_over_even_where_a_manifest_lists_them(
    tmp_path, series, dicom, scan
):
    series("p", scan)
    dicom(
        "p/page.dcm",
        ImageOrientationPatient=None,
        ImagePositionPatient=None,
        SeriesInstanceUID="1.9",
    )
    (tmp_path / "m.csv").write_text("path,label\np/page.dcm,a\np/0.dcm,a\n")
    assert [len(load_images(tmp_path / name)) for name in ("p", "m.csv")] == [3, 1]


def test_pictures_that_outnumber_a_series_are_data(tmp_path, series, scan, reference):
    series("a", scan)
    for number in range(4):
        cv2.imwrite(str(tmp_path / f"a/{number}.png"), np.rot90(reference, number))
    assert len(load_images(tmp_path)) == 7


def test_a_manifest_picks_a_slice_of_a_series_and_no_other_series(tmp_path, series, scan):
    series("p", scan)
    (tmp_path / "m.csv").write_text("path,label,slice\np,a,2\np,b,0\n")
    assert [path[-5:] for path in load_images(tmp_path / "m.csv").paths] == ["2.dcm", "0.dcm"]
    (tmp_path / "m.csv").write_text("path,label,series\np,a,3\n")
    with pytest.raises(ValueError, match="no series '3'"):
        load_images(tmp_path / "m.csv")


def test_a_series_that_states_no_scale_has_one(series, scan):
    scan[0] = np.random.default_rng(0).integers(-1003, -997, scan[0].shape)
    folder = series("p", scan, RescaleSlope=None, RescaleIntercept=None, RescaleType=None)
    np.testing.assert_array_equal(read_volume(folder).array, scan)
    assert np.ptp(load_images(folder).images[0]) <= 2
