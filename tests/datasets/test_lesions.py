"""A row is a lesion: how it is located, and what is cut out for it."""

import os
import pickle
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from featurekit import load_model
from featurekit._core import spool
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit.datasets import Volume, lesion_locators, load_images, load_lesions, make_phantoms
from featurekit.datasets._formats import nifti
from featurekit.preprocessing import Denoiser, LesionCropper
from tests.told import message

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
BALLS = [((-20, 30, 112), 6), ((25, 10, 130), 10)]  # The centre (x, y, z) and radius, in mm.


def scan(spacing=(1, 1, 2), origin=(-80, -40, 80), extent=(170, 120, 84)):
    """Two soft-edged balls in lung, as (x, y, z) arrays of HU and of labels, and their affine."""
    affine = nibabel.affines.from_matvec(np.diag(spacing), origin)
    indices = np.indices(np.divide(extent, np.abs(spacing)).astype(int))
    points = nibabel.affines.apply_affine(affine, np.moveaxis(indices, 0, -1))
    depths = np.array([radius - np.linalg.norm(points - at, axis=-1) for at, radius in BALLS])
    hu = -850 + 900 * np.clip(depths.max(axis=0) / 4 + 0.5, 0, 1) + (points[..., 0] > 60) * 900
    labels = (depths.argmax(axis=0) + 1) * (depths.max(axis=0) > 0)
    return hu.astype("i2"), labels.astype("u1"), np.diag([-1, -1, 1, 1]) @ affine


@pytest.fixture
def load(tmp_path):
    hu, labels, affine = scan()
    for name, array in {"ct": hu, "mask": labels}.items():
        nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / f"{name}.nii")

    def load(*lines, **options):
        (tmp_path / "m.csv").write_text("\n".join(lines))
        return load_lesions(tmp_path / "m.csv", **options)

    return load


def diameters(lesion, size_mm=45):
    """The width in mm of the bright ball at the centre of each plane."""
    return [2 * np.sqrt((p > 109).mean() * size_mm**2 / np.pi) for p in lesion.planes()]


@pytest.mark.parametrize(
    "lines",
    [
        ["x_mm,y_mm,z_mm", "-20,30,112", "25,10,130"],
        ["coordX,coordY,coordZ", "-20,30,112", "25.0,10,130"],
        ["col,row,slice", "60,70,16", "105,50,25.0"],
        ["x_min,y_min,x_max,y_max,slice", "54,64,66,76,16", "95,40,115,60,25"],
        ["mask,structure", "mask.nii,1", "mask.nii,2"],
        ["mask,x_mm,y_mm,z_mm", "mask.nii,-18,30,112", "mask.nii,25,14,130"],
        ["x_mm,y_mm,z_mm,col,row,slice", "-20,30,112,,,", ",,,105,50,25"],
    ],
    ids=lambda lines: lines[0],
)
def test_every_location_finds_the_same_lesions(load, lines, monkeypatch):
    reads, stored = [], nifti.Nifti._stored
    monkeypatch.setattr(nifti.Nifti, "_stored", lambda f: reads.append(f._path.name) or stored(f))
    starts = ["path,label", "ct.nii,benign", "ct.nii,malignant"]
    data = load(*map(",".join, zip(starts, lines, strict=True)))
    for lesion, (centre, radius) in zip(data.images.slices, BALLS, strict=True):
        patch = lesion.patch()
        np.testing.assert_allclose(patch.volume.to_patient(patch.centre), centre, atol=0.01)
        np.testing.assert_allclose(diameters(lesion), 2 * radius, atol=0.4)
    assert (data.slice_numbers.tolist(), list(data.rows["lesion"])) == ([16, 25], ["1", "2"])
    assert (len(set(data.groups)), reads.count("ct.nii")) == (1, 1)


def test_labels_are_read_no_more_often_for_more_points_and_each_row_keeps_its_note(
    tmp_path, load, monkeypatch
):
    _, labels, affine = scan()
    nibabel.save(nibabel.Nifti1Image((labels > 0) * np.float32(0.9), affine), tmp_path / "soft.nii")
    reads, stored = [], nifti.Nifti._stored
    monkeypatch.setattr(nifti.Nifti, "_stored", lambda f: reads.append(f._path.name) or stored(f))
    header, counts = "path,label,mask,x_mm,y_mm,z_mm", []
    rows = ["ct.nii,a,soft.nii,-18,30,112", "ct.nii,b,soft.nii,25,14,130"]
    for given in (rows[:1], rows):
        reads.clear()
        data = load(header, *given)
        counts.append(reads.count("soft.nii"))
    assert counts[0] == counts[1] > 0
    assert [each.patch().mask.sum() for each in data.images.slices] == [
        (labels == value).sum() for value in (1, 2)
    ]
    assert "rows 2" in message(data, "fractional_mask").text


def test_a_crop_does_not_depend_on_pixel_size_orientation_or_extent(tmp_path, load):
    hu, _, affine = scan((-0.6, -0.8, -1.25), (70, 55, 165), (90, 85, 70))
    other = nibabel.Nifti1Image(hu, affine).as_reoriented([[2, 1], [0, 1], [1, 1]])
    nibabel.save(other, tmp_path / "other.nii")
    data = load("path,label,x_mm,y_mm,z_mm", "ct.nii,a,25,10,130", "other.nii,a,25,10,130")
    first, second = (np.array(item.planes(), int) for item in data.images.slices)
    assert np.abs(first - second).mean() < 0.5


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,label", "ct.nii,a"], "170 mm across.*no location"),
        (["path,label,x_mm,y_mm,z_mm", "ct.nii,a,20,-70,112"], r"row 2.*outside.*\(RAS\)"),
        (["path,label,x_mm,y_mm,z_mm", "ct.nii,a,112,30,-20"], "x and z swapped"),
        (["path,label,col,row,slice", "ct.nii,a,5,160,3"], "the two swapped"),
        (["path,label,col,row", "ct.nii,a,5,6"], "needs a slice from 0 to 41"),
        (["path,label,x_mm,y_mm", "ct.nii,a,1,2"], "but no z_mm"),
        (["path,label,x_mm,y_mm,z_mm", "ct.nii,a,1,,2"], "no point in row 2"),
        (["path,label,x,y,z", "ct.nii,a,1,2,3"], "'x', 'y', 'z'.*pixels or millimetres"),
        (["path,label,x1,y1,x2,y2", "ct.nii,a,1,2,3,4"], "seem to locate"),
        (["path,label,center_x_mm,center_y_mm", "ct.nii,a,1,2"], "seem to locate"),
        (["path,label,i,j,k", "ct.nii,a,1,2,3"], "seem to locate"),
        (["path,label,bbox", 'ct.nii,a,"[1, 2, 3, 4]"'], "seem to locate"),
        (["path,label,col,row", "ct.nii,a,1,2", "ct.nii,a,,"], "no mask, point or box in row 3"),
        (["path,label,mask", "ct.nii,a,mask.nii"], "2 structures.*1, 2"),
        (["path,label,mask,x_mm,y_mm,z_mm", "ct.nii,a,mask.nii,70,70,90"], "mm from its mask"),
        (["path,label,col,row,slice", "ct.nii,a,5,6,1", "ct.nii,b,5,6,1"], "a different label"),
    ],
)
def test_bad_locations(load, lines, message):
    with pytest.raises(ValueError, match=message):
        load(*lines)


def test_a_bad_row_can_be_skipped_alone(load):
    rows = "ct.nii,a,900,0,0", "ct.nii,b,25,10,130"
    data = load("path,label,x_mm,y_mm,z_mm", *rows, skip_bad=True)
    assert (data.labels.tolist(), len(data.skipped)) == (["b"], 1)


def test_slices_say_that_locations_go_unused_and_y_is_no_label(tmp_path, load, caplog):
    manifest = tmp_path / "m.csv"
    manifest.write_text("path,x,y\nct.nii,3,4")
    with pytest.raises(ValueError, match="no label column"):
        load_images(manifest)
    assert "unit='lesion'" in caplog.text
    manifest.write_text("row,path,y\n1,ct.nii,4")
    assert (load_images(manifest, every=99).labels[0], lesion_locators(manifest)) == ("4", set())
    manifest.write_text("row,Col,path,y\n1,2,ct.nii,4")
    assert lesion_locators(manifest) == {"point"}


def test_pictures_say_what_was_assumed(tmp_path, load):
    hu = scan()[0][75:136, 20:81, 25].T
    cv2.imwrite(str(tmp_path / "a.png"), np.round((hu + 1350) / 1500 * 255).astype(np.uint8))
    data = load("path,label,pixel_mm", "a.png,x,1", "a.png,x,")
    assert [diameters(item)[0] for item in data.images.slices] == pytest.approx([20, 14], abs=0.4)
    window, pixels = [each.text for each in data.messages if each.code == "assumed_for_lesions"]
    assert ("2 lesions" in window, "-600,1500" in window, "1 lesion " in pixels) == (True,) * 3


def test_a_scan_without_hounsfield_units_is_refused(tmp_path):
    values = np.random.default_rng(0).standard_normal((20, 20, 8), np.float32)
    nibabel.save(nibabel.Nifti1Image(values, np.diag([1, 1, 2, 1])), tmp_path / "a.nii")
    with pytest.raises(ValueError, match="no Hounsfield units"):
        load_lesions(tmp_path / "a.nii")


def test_a_worker_cuts_the_lesion_again_unless_the_file_has_changed(tmp_path, load, monkeypatch):
    images = load("path,label,x_mm,y_mm,z_mm", "ct.nii,a,25,10,130").images
    expected, sent = images[0], pickle.dumps(images)
    assert len(sent) < 2000
    monkeypatch.setattr(spool.os, "getpid", lambda: -1)
    np.testing.assert_array_equal(pickle.loads(sent)[0], expected)
    hu, _, affine = scan()
    nibabel.save(nibabel.Nifti1Image(hu + 1, affine), tmp_path / "ct.nii")
    monkeypatch.setattr(os, "getpid", lambda: -2)
    with pytest.raises(ValueError, match="changed while it was in use"):
        pickle.loads(sent)[0]


def test_the_cropper_composes_with_other_steps(load):
    images = load("path,label,x_mm,y_mm,z_mm", "ct.nii,a,25,10,130").images
    cropper = LesionCropper(size_mm=30, pixels=60, planes=("coronal", "axial"))
    cropped = clone(cropper).fit_transform(images)
    assert diameters(cropped.slices[0], 30) == pytest.approx([20, 20], abs=0.4)
    denoised = make_pipeline(cropper, Denoiser()).fit_transform(images)
    expected = list(Denoiser().transform(cropped.slices[0].planes()))
    np.testing.assert_array_equal(denoised.slices[0].planes(), expected)
    assert len({*images.digests, *cropped.digests, *denoised.digests}) == 3
    with pytest.raises(ValueError, match="load_lesions"):
        cropper.transform([images[0]])


def test_a_blanked_lesion_leaves_a_hole_of_one_size():
    lesions = make_phantoms(4, 1, unit="lesion").images
    for before, after in zip(lesions, LesionCropper(blank=True).transform(lesions), strict=True):
        distance = np.hypot(*np.ogrid[-55.5:56, -55.5:56]) * 45 / 112
        assert np.ptp(after[distance < 14.5]) == 0 < np.ptp(before[distance < 14.5])
        np.testing.assert_array_equal(after[distance > 17.5], before[distance > 17.5])


def test_phantoms_read_back_from_their_files(tmp_path):
    drawn = make_phantoms(2, 2, unit="lesion")
    drawn.save(tmp_path)
    for name in ("masks.csv", "points.csv"):
        data = load_lesions(tmp_path / name)
        assert (list(data.labels), list(data.groups)) == (list(drawn.labels), list(drawn.groups))
        np.testing.assert_allclose(np.array(list(data.images), int), list(drawn.images), atol=2)


@pytest.mark.parametrize(("scan", "name"), [("ibsi", "GTV-1"), ("lung1-001", "GTV-1")])
def test_a_large_tumour_is_seen_whole(tmp_path, real_data, scan, name):
    folder, manifest = real_data / "scans" / scan, tmp_path / "m.csv"
    manifest.write_text(f"path,mask,structure\n{folder}/ct,{folder}/rtstruct.dcm,{name}")
    patch = load_lesions(manifest, labelled=False).images.slices[0].patch()
    centre = patch.volume.to_patient(patch.centre)
    reach = np.abs(patch.volume.to_patient(np.argwhere(patch.mask)) - centre).max(axis=1)
    assert reach.max() < patch.field_mm / 2
    manifest.write_text(f"path,x_mm,y_mm,z_mm\n{folder}/ct,{','.join(map(str, centre))}")
    from_point = load_lesions(manifest, labelled=False).images.slices[0].patch()
    assert (reach < from_point.field_mm / 2).mean() > 0.99


def test_a_cropper_fitted_on_single_slices_takes_one_plane_of_a_volume(tmp_path, load):
    volume = load("path,label,x_mm,y_mm,z_mm", "ct.nii,a,25,10,130").images
    nibabel.save(nibabel.load(tmp_path / "ct.nii").slicer[70:140, 15:85, 25:26], tmp_path / "a.nii")
    flat = load("path,label,x_mm,y_mm,z_mm", "a.nii,a,25,10,130").images
    planes = LesionCropper().fit(flat).transform(volume).slices[0].planes()
    np.testing.assert_array_equal(planes, list(flat))
    assert len(LesionCropper().fit(volume).transform(volume).slices[0].planes()) == 3


def test_a_mask_of_two_lesions_needs_points_and_packed_labels_are_whole(tmp_path, load):
    image, (_, labels, _) = nibabel.load(tmp_path / "ct.nii"), scan()
    for name, values in {"both": labels > 0, "packed": labels}.items():
        mask = nibabel.Nifti1Image(values.astype(float), image.affine, image.header)
        nibabel.save(mask, tmp_path / f"{name}.nii")
    with pytest.raises(ValueError, match=r"pieces 3\d mm apart"):
        load("path,label,mask", "ct.nii,a,both.nii")
    rows = "ct.nii,a,both.nii,,25,10,130", "ct.nii,a,packed.nii,1,,,", "ct.nii,a,,,25,10,130"
    data = load("path,label,mask,structure,x_mm,y_mm,z_mm", *rows)
    sizes = [lesion.has_mask and lesion.patch().mask.sum() for lesion in data.images.slices]
    assert sizes == [(labels == 2).sum(), (labels == 1).sum(), 0]


def test_columns_of_text_are_no_location(tmp_path, load):
    make_phantoms(1, 1, unit="lesion").save(tmp_path)
    data = load("path,y,center,location,lesion_id", "phantom-000.nii.gz,1,Leeds,RUL,N7")
    assert (data.labels[0], data.rows["lesion"][0]) == ("1", "N7")


@pytest.mark.parametrize("number", [2, 3])
def test_a_stored_model_of_lesions_answers_as_it_did(number):
    pinned = np.load(FIXTURES / f"lesion-model-format-{number}.npz")
    patch = Patch.around(Volume(pinned["array"], pinned["affine"]), mask=pinned["mask"])
    model, lesions = load_model(FIXTURES / f"lesion-model-format-{number}.fk"), [ArrayLesion(patch)]
    np.testing.assert_allclose(
        model.estimator_[:-1].transform(lesions), pinned["features"], atol=5e-3
    )
    np.testing.assert_allclose(model.predict_proba(lesions), pinned["probabilities"], atol=5e-3)
