import hashlib
import itertools
import logging
import pickle

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest

from featurekit.datasets import load_images, read_image
from featurekit.datasets._formats import nifti as _nifti

LPS = np.diag([-0.7, -0.8, 2.5, 1])


def partition(data):
    return pd.factorize(data.groups)[0].tolist()


def stack(image, count=4):
    """Slices that all differ, and are asymmetric in every direction."""
    return np.stack([np.roll(image[:80], 5 * n, axis=1) for n in range(count)])


def nifti(path, slices, affine=LPS):
    nibabel.save(nibabel.Nifti1Image(slices.T, affine), path)
    return path


@pytest.mark.slow
def test_every_nifti_orientation_gives_the_same_slices(tmp_path, hu, reference):
    image = nibabel.Nifti1Image(stack(hu).T, LPS)
    for axes in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            path = tmp_path / f"{axes}{signs}.nii"
            nibabel.save(image.as_reoriented(np.array([axes, signs]).T), path)
            data = load_images(path)
            np.testing.assert_array_equal(list(data.images), stack(reference))
            np.testing.assert_allclose(data.spacings, [[2.5, 0.8, 0.7]] * 4, rtol=1e-6)
            assert data.slice_numbers.tolist() == [0, 1, 2, 3][:: signs[2]]


def test_scaled_nifti_every_nth(tmp_path, hu, reference):
    image = nibabel.Nifti1Image(stack(hu, 5).T[..., None].astype(float), LPS, dtype="u2")
    nibabel.save(image, tmp_path / "a.nii.gz")
    data = load_images(tmp_path / "a.nii.gz", every=2)
    np.testing.assert_allclose(np.array(list(data.images), int), stack(reference, 5)[::2], atol=1)
    assert data.slice_numbers.tolist() == [0, 2, 4]
    assert (partition(data), data.group_source, data.labels) == ([0, 0, 0], "volume", None)
    assert data.spacings[0, 0] == 5


def test_a_volume_has_one_scale(tmp_path, hu):
    slices = stack(hu)
    slices[0] = np.random.default_rng(0).integers(-1003, -997, slices[0].shape)
    assert np.ptp(load_images(nifti(tmp_path / "a.nii", slices)).images[0]) <= 2


def test_volumes_are_decoded_once_in_whatever_order(tmp_path, hu, reference, monkeypatch):
    calls, slices = [], _nifti.Nifti.values
    monkeypatch.setattr(_nifti.Nifti, "values", lambda *args: calls.append(1) or slices(*args))
    for name in "ab":
        nifti(tmp_path / f"{name}.nii.gz", stack(hu))
    images = pickle.loads(pickle.dumps(load_images(tmp_path, labelled=False).images))
    for row in (7, 0, 5, 2):
        np.testing.assert_array_equal(images[row], stack(reference)[row % 4])
    assert len(calls) == 2
    nifti(tmp_path / "a.nii.gz", stack(hu)[::-1])
    np.testing.assert_array_equal(images[0], stack(reference)[3])


def test_bad_volumes(tmp_path, hu):
    nifti(tmp_path / "time.nii", np.stack([stack(hu)] * 2))
    nifti(tmp_path / "lost.nii", stack(hu), affine=None)
    for name in ("cut.nii", "cut.nii.gz"):
        data = nifti(tmp_path / name, stack(hu)).read_bytes()
        (tmp_path / name).write_bytes(data[:-6])
    (tmp_path / "text.nii").write_text("no volume")
    good = nifti(tmp_path / "good.nii", stack(hu))
    skipped = load_images(tmp_path, labelled=False, skip_bad=True).skipped
    assert len(skipped) == 5
    assert "several volumes" in skipped[str(tmp_path / "time.nii")]
    assert "which way" in skipped[str(tmp_path / "lost.nii")]
    with pytest.raises(ValueError, match="use load_images"):
        read_image(good)


def item(**tags):
    data = pydicom.Dataset()
    data.update(tags)
    return [data]


def test_frames_have_their_own_position_and_rescale(dicom, hu, reference):
    heights, offsets = [6, 0, 9, 3], np.array([1024, 2000, 1100, 3000])
    frames = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-int(offset)),
        )[0]
        for z, offset in zip(heights, offsets, strict=True)
    ]
    stored = (stack(hu) + offsets[:, None, None]).astype("u2")
    data = load_images(dicom("a", stored, PerFrameFunctionalGroupsSequence=frames))
    assert data.slice_numbers.tolist() == [1, 3, 0, 2]
    np.testing.assert_array_equal(list(data.images), stack(reference)[[1, 3, 0, 2]])
    assert data.spacings[0].tolist() == [3, 4, 4]
    with pytest.raises(ValueError, match="not axial"):
        load_images(dicom("b", stored, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]))


def test_three_frames_are_three_slices_of_one_group(cases):
    data = load_images(cases / "three_frames.dcm")
    assert len(set(data.images.digests)) == 3
    assert partition(data) == [0, 0, 0]


def test_a_series_is_ordered_by_position_and_thinned(tmp_path, dicom):
    for number, (name, z) in enumerate(zip("abcde", [-4, -10, -2, -8, -6], strict=True)):
        dicom(name, ImagePositionPatient=[0, 0, z], InstanceNumber=number)
    dicom("scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    dicom("dose", Modality="RTDOSE")
    assert "".join(path[-1] for path in load_images(tmp_path).paths) == "bdeac"
    data = load_images(tmp_path, every=2)
    assert "".join(path[-1] for path in data.paths) == "bec"
    assert data.spacings.tolist() == [[4, 4, 4]] * 3


def test_a_series_without_positions_goes_by_instance(tmp_path, dicom):
    for name, number in zip("abc", [3, 1, 2], strict=True):
        dicom(name, ImagePositionPatient=None, InstanceNumber=number)
    assert "".join(path[-1] for path in load_images(tmp_path).paths) == "bca"


@pytest.mark.parametrize(
    ("patients", "studies", "expected"),
    [
        (["A", "B", "A", "C"], "1234", [0, 1, 0, 2]),
        (["A", "B", "A", "C"], "1111", [0, 1, 0, 2]),
        (["ANON"] * 4, "1213", [0, 1, 0, 2]),
        ([None, "", None, ""], "1213", [0, 1, 0, 2]),
        (["A", "B", "", ""], "1213", [0, 1, 0, 2]),
    ],
)
def test_dicom_groups(tmp_path, dicom, patients, studies, expected):
    for name, patient, study in zip(["a/1", "b/1", "c/1", "d/1"], patients, studies, strict=True):
        dicom(
            name, PatientID=patient, StudyInstanceUID=f"1.{study}", SeriesInstanceUID=f"2.{study}"
        )
    data = load_images(tmp_path)
    assert (partition(data), data.group_source) == (expected, "dicom")


def test_one_patient_in_two_folders_is_one_group(tmp_path, dicom):
    for name, patient in (("a/s1/1", "A"), ("a/s2/1", "B"), ("b/s3/1", "A")):
        dicom(name, PatientID=patient)
    assert partition(load_images(tmp_path)) == [0, 1, 0]


def test_pictures_among_dicom_get_inferred_groups(tmp_path, dicom, hu, cases):
    dicom("a/1", PatientID="A")
    dicom("a/2", np.ascontiguousarray(hu.T + 1024, "u2"), PatientID="A")
    (tmp_path / "b").mkdir()
    (tmp_path / "b/copy.png").write_bytes((cases / "reference.png").read_bytes())
    data = load_images(tmp_path)
    assert (partition(data), data.group_source) == ([0, 0, 0], "inferred")


@pytest.mark.filterwarnings("ignore:The value length")
def test_no_identity_leaves_the_header(tmp_path, dicom, caplog, recwarn):
    def load(folder, secret):
        for n in "12":
            tags = {"PatientID": secret * 12 + n, "PatientName": secret}
            dicom(f"{folder}/{n}/1", PatientBirthDate="19540317", **tags)
        caplog.clear()
        recwarn.clear()
        return load_images(tmp_path / folder)

    caplog.set_level(logging.INFO)
    data = load("y", "Zebedee")
    said = pickle.dumps(data) + repr([caplog.text, [w.message for w in recwarn]]).encode()
    plain_hash = hashlib.sha256(b"Zebedee" * 12 + b"1").hexdigest()[:10].encode()
    for secret in (b"Zebedee", b"Zebedee".hex().encode(), b"19540317", plain_hash):
        assert secret not in said


def test_a_manifest_of_volumes_masks_and_slices(tmp_path, hu, reference):
    nifti(tmp_path / "a.nii.gz", stack(hu))
    region = (stack(hu) > 0).astype(np.uint8)
    flipped = nibabel.Nifti1Image(region.T, LPS).as_reoriented([[0, -1], [1, 1], [2, -1]])
    nibabel.save(flipped, tmp_path / "m.nii.gz")
    (tmp_path / "m.csv").write_text("path,label,mask\na.nii.gz,x,m.nii.gz\n")
    np.testing.assert_array_equal(
        list(load_images(tmp_path / "m.csv", every=2).masks), region[::2] * 255
    )
    (tmp_path / "m.csv").write_text("path,slice,label\na.nii.gz,3,x\na.nii.gz,1,y\n")
    data = load_images(tmp_path / "m.csv")
    np.testing.assert_array_equal(list(data.images), stack(reference)[[3, 1]])
    assert partition(data) == [0, 0]
    (tmp_path / "m.csv").write_text("path,slice,label\na.nii.gz,4,x\n")
    with pytest.raises(ValueError, match="0 to 3, not 4"):
        load_images(tmp_path / "m.csv")


def test_a_manifest_of_series_folders(tmp_path, dicom):
    for name in ("p/1", "p/2", "q/1"):
        dicom(name, PatientID=name[0], InstanceNumber=name[-1])
    (tmp_path / "m.csv").write_text("path,label\nq,x\np,y\n")
    data = load_images(tmp_path / "m.csv")
    assert (data.labels.tolist(), partition(data)) == (["x", "y", "y"], [0, 1, 1])


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.slow
def test_real_series(real_data, labelled):
    data = load_images(real_data / "dicom", labelled=labelled)
    assert partition(data) == [0] * 6 + [1] * 6
    assert (data.labels is not None) == labelled
    heights = np.reshape([pydicom.dcmread(p).ImagePositionPatient[2] for p in data.paths], (2, 6))
    assert np.diff(heights).tolist() == [[5] * 5, [8] * 5]
    assert data.spacings[:, 0].tolist() == [5] * 6 + [8] * 6
    for image in data.images:
        middle = image[150:350, 100:400]
        assert ((middle > 60) & (middle < 130)).mean() > 0.2  # Lung, at -1000 to -600 HU.
        assert (middle > 200).mean() > 0.2
