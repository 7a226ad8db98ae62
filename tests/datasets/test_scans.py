"""Scans as volumes in space, in every format."""

import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK
from scipy import ndimage
from scipy.spatial.transform import Rotation

from featurekit import make_model
from featurekit.datasets import Volume, load_images, make_phantoms, read_image, read_volume
from featurekit.evaluation import evaluate
from tests.told import message

RAS = np.diag([-1, -1, 1, 1])


def save(path, array, affine):
    """Write an array (k, j, i) through nibabel or SimpleITK. ``affine`` leads from it to LPS."""
    by_ijk = affine[:, [2, 1, 0, 3]]
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(array.T, RAS @ by_ijk), path)
        return path
    image = SimpleITK.GetImageFromArray(array)
    spacing = np.linalg.norm(by_ijk[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetDirection((by_ijk[:3, :3] / spacing).ravel())
    image.SetOrigin(by_ijk[:3, 3])
    SimpleITK.WriteImage(image, path, useCompression=True)
    return path


def chest(rng, shape=(4, 5, 6)):
    return (rng.choice([-900, 40], shape) + rng.integers(-60, 60, shape)).astype(np.int16)


TURNS = list(
    itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
)


@pytest.mark.parametrize("seed", range(len(TURNS)))
@pytest.mark.slow
def test_a_marked_voxel_is_at_one_point_under_any_flip_and_axis_order(tmp_path, series, seed):
    rng, (order, signs) = np.random.default_rng(seed), TURNS[seed]
    upright, spacing = chest(rng), rng.uniform(0.5, 3, 3)
    mark = rng.integers(upright.shape)
    upright[tuple(mark)] = 2000
    steps = Rotation.from_rotvec(rng.uniform(-0.2, 0.2, 3) * (seed % 2)).as_matrix()
    steps = steps[:, ::-1] * spacing
    origin = rng.uniform(-200, 200, 3)
    indices = np.moveaxis(np.indices(upright.shape), 0, -1)
    stored, points = (
        np.flip(a.transpose(*order, *range(3, a.ndim)), np.flatnonzero(np.less(signs, 0)))
        for a in (upright, indices @ steps.T + origin)
    )
    affine = np.eye(4)
    affine[:3, 3] = first = points[0, 0, 0]
    affine[:3, :3] = np.transpose([points[1, 0, 0], points[0, 1, 0], points[0, 0, 1]] - first)

    paths = [save(tmp_path / f"a.{kind}", stored, affine) for kind in ("nii", "nrrd", "mha", "mhd")]
    for path in (*paths, series("dicom", stored, affine)):
        volume = read_volume(path)
        np.testing.assert_array_equal(volume.array, upright)
        np.testing.assert_allclose(volume.spacing, spacing, atol=1e-3)
        found = volume.affine @ [*np.argwhere(volume.array == 2000)[0], 1]
        np.testing.assert_allclose(found[:3], steps @ mark + origin, atol=1e-2)
        if order[0] == 0:
            shown = np.clip((upright + 1350) / 1500 * 255, 0, 255)
            np.testing.assert_allclose(list(load_images(path).images), shown, atol=0.51)


def test_a_single_file_is_turned_with_its_spacing_and_its_mask(tmp_path, dicom, hu, reference):
    import cv2

    stored = np.rot90(hu[:80] + 1024).astype("u2", "C")  # The patient lies on their side.
    path = dicom("a", stored, ImageOrientationPatient=[0, 1, 0, -1, 0, 0], PixelSpacing=[2, 3])
    np.testing.assert_array_equal(read_image(path), reference[:80])
    cv2.imwrite(str(tmp_path / "m.png"), (stored > 1024).astype(np.uint8))
    (tmp_path / "m.csv").write_text("path,label,mask\na,x,m.png\n")
    data = load_images(tmp_path / "m.csv")
    np.testing.assert_array_equal(data.masks[0] > 0, hu[:80] > 0)
    assert data.spacings[0, 1:].tolist() == [3, 2]


@pytest.mark.parametrize("degrees", [-20, 12])
@pytest.mark.slow
def test_gantry_tilt_is_resampled_so_that_a_ball_stays_in_place(tmp_path, series, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    affine = np.array([[0, 0, 1, 0], [0, cos, 0, 0], [2, sin, 0, 0], [0, 0, 0, 1]])
    centre, indices = np.array([20, 22, 30]), np.moveaxis(np.indices((30, 44, 40)), 0, -1)
    array = np.where(np.linalg.norm(indices @ affine[:3, :3].T - centre, axis=-1) < 12, 0, -1000)
    array += np.random.default_rng(0).integers(0, 9, array.shape)
    for path in (series("ct", array, affine), save(tmp_path / "a.nii", np.int16(array), affine)):
        volume = read_volume(path)
        steps = volume.affine[:3, :3] / volume.spacing
        np.testing.assert_allclose(steps.T @ steps, np.eye(3), atol=1e-4)
        points = volume.to_patient(np.argwhere(volume.array > -500))
        np.testing.assert_allclose(points.mean(axis=0), centre, atol=0.2)
        assert np.linalg.norm(points - centre, axis=1).max() < 12.6


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ([0, 1, 2, 4, 5], "slices are missing: most are 2 mm apart, but 4 mm follow slice 2"),
        ([0, 1, 2, 3.5, 5], "unevenly spaced"),
        ([0, 0.001, 1, 1.001, 2], "at one position"),
    ],
)
def test_an_irregular_series_is_no_volume_but_has_slices(series, places, message):
    folder = series("ct", chest(np.random.default_rng(0), (5, 6, 6)), places=places)
    with pytest.raises(ValueError, match=message):
        read_volume(folder)
    assert len(load_images(folder)) == 5


def test_a_cut_off_slice_is_named(series):
    folder = series("ct", chest(np.random.default_rng(0)))
    (folder / "3.dcm").write_bytes((folder / "3.dcm").read_bytes()[:500])
    with pytest.raises(ValueError, match=r"3\.dcm"):
        read_volume(folder)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mhd"])
def test_cut_off_volumes_are_refused(tmp_path, hu, name):
    path = save(tmp_path / name, np.stack([hu] * 3), Volume.from_spacing(hu, (2, 1, 1)).affine)
    voxels = path.with_suffix(".zraw") if name == "a.mhd" else path
    voxels.write_bytes(voxels.read_bytes()[:-3000])
    with pytest.raises(ValueError, match=rf"{name}.*cut off"):
        read_volume(path)


def crops(hu):
    """Hounsfield units in which air or soft tissue is missing, or is not alone."""
    rng = np.random.default_rng(0)
    padded = np.pad(hu, 14, constant_values=-3024).astype(float)
    return {
        "ground glass": rng.normal(-750, 60, (20, 20)),
        "inside a tumour": rng.normal(25, 30, (20, 20)),
        "chest wall": np.hstack([rng.normal(m, s, (20, 9)) for m, s in [(-90, 20), (500, 250)]]),
        "lungs on zero": np.where(hu < -500, hu, 0),
        "lungs on padding": np.where(hu < -500, hu, -2000),
        "resampled padding": ndimage.rotate(padded + rng.normal(0, 3, padded.shape), 9, cval=-3100),
    }


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_the_guess_holds_for_parts_of_scans(tmp_path, hu, dtype):
    for name, values in crops(hu).items():
        array = np.stack([values, values]).astype(dtype)
        path = save(tmp_path / f"{name}.nii", array, Volume.from_spacing(array, (2, 1, 1)).affine)
        expected = np.where(array <= -1500, -1024, array)
        np.testing.assert_array_equal(read_volume(path).array, expected, err_msg=name)


def test_what_has_no_hounsfield_units_is_no_volume(tmp_path, hu, reference, cases, caplog):
    affine = Volume.from_spacing(hu, (2, 1, 1)).affine
    for values in (reference, reference / 255, reference - 128.0, (hu - hu.mean()) / hu.std()):
        path = save(tmp_path / "a.nii", np.stack([values] * 2), affine)
        with pytest.raises(ValueError, match="no Hounsfield units"):
            read_volume(path)
    assert "2 slices" in message(load_images(path), "stretched_values").text
    assert "stretched" in caplog.text
    with pytest.raises(ValueError, match="does not say where"):
        read_volume(cases / "reference.png")


def test_a_stated_scale_is_believed(tmp_path):
    stored = np.random.default_rng(0).integers(1040, 1100, (8, 8, 2)).astype("u2")
    image = nibabel.Nifti1Image(stored, RAS * [2, 2, 2, 1])
    image.header.set_slope_inter(1, -1024)
    nibabel.save(image, tmp_path / "a.nii")
    np.testing.assert_array_equal(
        read_volume(tmp_path / "a.nii").array, stored.T.astype(int) - 1024
    )


@pytest.mark.slow
def test_real_dicom_and_nifti_agree(real_data):
    series, file = (read_volume(real_data / "scans/ibsi" / name) for name in ("ct", "ct.nii.gz"))
    np.testing.assert_array_equal(series.array, file.array)
    np.testing.assert_allclose(series.affine, file.affine, atol=1e-3)


@pytest.mark.slow
def test_a_real_chest_is_read_as_simpleitk_reads_it(real_data):
    folder = real_data / "scans/lung1-001/ct"
    theirs = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(folder))
    ours = read_volume(folder)
    np.testing.assert_array_equal(ours.array, SimpleITK.GetArrayViewFromImage(theirs))
    point = theirs.TransformIndexToPhysicalPoint((5, 60, 100))
    np.testing.assert_allclose(ours.to_patient([100, 60, 5]), point, atol=1e-3)


@pytest.mark.slow
def test_a_hold_out_with_dicom_ids_has_real_ids(tmp_path, dicom):
    data = make_phantoms(9, 1, size=64)
    for at, (image, label) in enumerate(zip(data.images, data.labels, strict=True)):
        ids = {
            "PatientID": f"p{at}",
            "StudyInstanceUID": f"1.2.{at}",
            "SeriesInstanceUID": f"1.3.{at}",
        }
        side = "test" if at < 3 else "train"
        dicom(f"{side}/{label}/{at}.dcm", image.astype("u2") * 4, SOPInstanceUID=f"1.4.{at}", **ids)
    model = make_model("slice", backbones=["texture"], roi="none")
    train, test = (load_images(tmp_path / side) for side in ("train", "test"))
    said = repr(evaluate(model, train, test=test, controls=False))
    assert "on 3 slices from 3 patients" in said and "without real ids" not in said
