"""Masks are placed by position: label images, contours and DICOM segmentations."""

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom.sr.codedict import codes
from skimage.measure import grid_points_in_poly

from featurekit.datasets import Volume, load_images, read_mask, read_volume
from featurekit.datasets._masks.polygons import fill
from featurekit.preprocessing import lung_mask

SHAPE = (6, 20, 24)
# A prone scan, stored from head to feet: x = 30 - column, y = 40 - row, z = 10 - 2 slice.
PRONE = np.array([[0, 0, -1, 30], [0, -1, 0, 40], [-2, 0, 0, 10], [0, 0, 0, 1.0]])


@pytest.fixture
def folder(series):
    noise = np.random.default_rng(0).integers(-900, 100, SHAPE)
    required = dict.fromkeys(["PatientBirthDate", "PatientSex", "StudyID", "AccessionNumber"], "")
    return series("p/ct", noise, PRONE, StudyDate="", StudyTime="", SliceThickness=2, **required)


def box(volume, x, y, z):
    """The voxels whose centres lie between those limits, in millimetres."""
    points = volume.to_patient(np.moveaxis(np.indices(volume.array.shape), 0, -1))
    low, high = np.transpose([x, y, z])
    return ((points > low) & (points < high)).all(axis=-1)


def label_image(path, values, spacing, origin, **fields):
    image = SimpleITK.GetImageFromArray(values.astype(np.uint8))
    image.SetSpacing(spacing[::-1])
    image.SetOrigin(origin)
    for key, value in fields.items():
        image.SetMetaData(key, value)
    SimpleITK.WriteImage(image, path)
    return path


@pytest.mark.parametrize("name", ["m.nii.gz", "m.nrrd", "m.mha"])
def test_a_label_image_on_a_finer_and_smaller_grid(tmp_path, folder, name):
    values = np.zeros((8, 12, 20))
    values[:4, :, :8], values[4:, :, 8:] = 1, 5
    path = label_image(tmp_path / name, values, (1, 0.5, 0.5), (9.75, 24.75, 1.4))
    volume = read_volume(folder)
    first = box(volume, (9.5, 13.5), (24.5, 30.5), (0.9, 4.9))
    second = box(volume, (13.5, 19.5), (24.5, 30.5), (4.9, 8.9))
    assert first.sum() == 4 * 6 * 2
    np.testing.assert_array_equal(read_mask(path, like=volume), first | second)
    np.testing.assert_array_equal(read_mask(path, like=volume, name=5), second)
    with pytest.raises(ValueError, match=r"no one structure '2'.*: 1, 5"):
        read_mask(path, like=volume, name=2)
    with pytest.raises(ValueError, match=rf"{name}: it lies outside the image"):
        read_mask(label_image(path, values, (1, 1, 1), (300, 0, 0)), like=volume)


def test_slicer_names_its_segments(tmp_path, folder):
    fields = {"Segment0_Name": "Tumour", "Segment0_LabelValue": "3"}
    values = np.array([[[3, 3, 1]]]).repeat(2, axis=0).repeat(2, axis=1)
    path = label_image(tmp_path / "m.seg.nrrd", values, (2, 1, 1), (10, 30, 2), **fields)
    assert read_mask(path, like=read_volume(folder), name="tumour").sum() == 8


def items(*dicts):
    made = [pydicom.Dataset() for _ in dicts]
    for item, tags in zip(made, dicts, strict=True):
        item.update(tags)
    return made


def rtstruct(path, structures, frame="1.2.4.1", series="1.2.3.1"):
    """``structures`` maps a name to rectangles: the limits of x and of y, and z."""

    def contour(x, y, z):
        corners = [(x[0], y[0], z), (x[1], y[0], z), (x[1], y[1], z), (x[0], y[1], z)]
        return {"ContourGeometricType": "CLOSED_PLANAR", "ContourData": np.ravel(corners).tolist()}

    numbered = list(enumerate(structures.items(), 4))
    study = items({"RTReferencedSeriesSequence": items({"SeriesInstanceUID": series})})
    (data,) = items({"SOPClassUID": pydicom.uid.RTStructureSetStorage, "Modality": "RTSTRUCT"})
    data.SOPInstanceUID = pydicom.uid.generate_uid()
    data.ReferencedFrameOfReferenceSequence = items({"RTReferencedStudySequence": study})
    data.StructureSetROISequence = items(
        *(
            {"ROINumber": number, "ROIName": name, "ReferencedFrameOfReferenceUID": frame}
            for number, (name, _) in numbered
        )
    )
    data.ROIContourSequence = items(
        *(
            {"ReferencedROINumber": n, "ContourSequence": items(*(contour(*r) for r in boxes))}
            for n, (_, boxes) in numbered
        )
    )
    data.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


RING = [((9.5, 20.5), (24.5, 35.5)), ((12.5, 15.5), (27.5, 30.5)), ((24.5, 26.5), (22.5, 25.5))]
STRUCTURES = {
    "GTV-1": [(x, y, z) for x, y in RING for z in (2, 4, 6)],
    "Cord": [((7.5, 9.5), (21.5, 23.5), z) for z in (0, 8)],
}


def ring(volume, z):
    outer, hole, island = (box(volume, x, y, z) for x, y in RING)
    return outer & ~hole | island


def test_contours_with_a_hole_and_an_island(tmp_path, folder):
    path, volume = rtstruct(tmp_path / "rs.dcm", STRUCTURES), read_volume(folder)
    for name in ("GTV-1", " gtv-1", 4):
        np.testing.assert_array_equal(read_mask(path, volume, name), ring(volume, (1, 7)))
    assert read_mask(path, volume, "Cord").sum(axis=(1, 2)).tolist() == [4, 0, 0, 0, 4, 0]
    for name in ("GTV", None):
        with pytest.raises(ValueError, match=r"'GTV-1' \(4\), 'Cord' \(5\)"):
            read_mask(path, volume, name)


@pytest.mark.parametrize(("step", "first"), [(0.5, 0.1), (1, 0), (4, 0.5)])
def test_contours_on_a_resampled_scan_keep_their_thickness(tmp_path, step, first):
    volume = Volume.from_spacing(np.zeros((20, 20, 24)), (step, 1, 1), (7, 21, first))
    inside = read_mask(rtstruct(tmp_path / "rs.dcm", STRUCTURES), volume, "GTV-1")
    np.testing.assert_array_equal(inside, ring(volume, (0.99, 6.99)))


def test_contours_of_another_scan_are_refused(tmp_path, folder):
    volume, path = read_volume(folder), tmp_path / "rs.dcm"
    with pytest.raises(ValueError, match="another frame of reference"):
        read_mask(rtstruct(path, STRUCTURES, frame="1.2.4.2", series="1.2.3.9"), volume, "Cord")
    with pytest.raises(ValueError, match="outside the image"):
        read_mask(rtstruct(path, {"far": [(*RING[0], 90)]}), volume)


def test_a_manifest_finds_the_series_that_the_contours_name(tmp_path, folder, series):
    series("p/other", np.zeros((3, 20, 24), int), PRONE)
    rtstruct(tmp_path / "p/rs.dcm", STRUCTURES)
    manifest = tmp_path / "m.csv"
    manifest.write_text("path,label,mask,Structure\np,x,p/rs.dcm,GTV-1\n")
    expected = ring(read_volume(folder), (1, 7))[1:4]
    np.testing.assert_array_equal(np.array(list(load_images(manifest).masks)) > 0, expected)
    lines = [f"p/ct/{n}.dcm,x,p/rs.dcm,GTV-1" for n in range(6)]
    manifest.write_text("\n".join(["path,label,mask,structure", *lines]))
    np.testing.assert_array_equal(np.array(list(load_images(manifest).masks)) > 0, expected)
    label_image(tmp_path / "m.nrrd", np.ones((2, 2, 2)), (2, 1, 1), (10, 30, 2))
    manifest.write_text("path,label,mask\np,x,m.nrrd\n")
    with pytest.raises(ValueError, match="holds 2 series"):
        load_images(manifest)


@pytest.mark.parametrize("seed", range(10))
def test_polygons_fill_as_scikit_image_fills_them(seed):
    outline = np.random.default_rng(seed).uniform(-5, 30, (3 + 3 * seed, 2))
    np.testing.assert_array_equal(fill(outline, (20, 25)), grid_points_in_poly((20, 25), outline))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_dicom_seg(tmp_path, folder, kind):
    stored = np.zeros(SHAPE, np.uint8)
    stored[[1, 4], 3:8, 2:5], stored[2, 10:12, 15:22] = 1, 2
    tissue = {
        "segmented_property_category": codes.SCT.Tissue,
        "segmented_property_type": codes.SCT.Tissue,
        "algorithm_type": "MANUAL",
    }
    highdicom.seg.Segmentation(
        [pydicom.dcmread(folder / f"{n}.dcm") for n in range(6)],
        stored,
        kind,
        [highdicom.seg.SegmentDescription(n, name, **tissue) for n, name in [(1, "A"), (2, "B")]],
        *("1.2.5.1", 9, "1.2.5.2", 1, "maker", "model", "1", "1"),
    ).save_as(tmp_path / "p/seg.dcm")
    volume = read_volume(tmp_path / "p")
    for name, value in (("A", 1), ("b", 2), (2, 2)):
        inside = read_mask(tmp_path / "p/seg.dcm", like=volume, name=name)
        np.testing.assert_array_equal(inside, np.flip(stored) == value)
    with pytest.raises(ValueError, match=r"'A' \(1\), 'B' \(2\)"):
        read_mask(tmp_path / "p/seg.dcm", like=volume)
    bare = pydicom.dcmread(tmp_path / "p/seg.dcm")
    del bare.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices
    bare.save_as(tmp_path / "bare.dcm")
    np.testing.assert_array_equal(read_mask(tmp_path / "bare.dcm", volume, 1), np.flip(stored) == 1)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.mark.parametrize("scan", ["ct", "ct.nii.gz"])
@pytest.mark.slow
def test_real_contours_match_their_published_mask(real_data, scan):
    volume = read_volume(real_data / "scans/ibsi" / scan)
    published, ours = (
        read_mask(real_data / "scans/ibsi" / name, volume)
        for name in ("mask.nii.gz", "rtstruct.dcm")
    )
    assert published.sum() == 125_256
    np.testing.assert_array_equal(ours, published)


@pytest.mark.slow
def test_real_structures_hold_their_tissues(real_data):
    folder = real_data / "scans/lung1-001"
    volume = read_volume(folder)
    names = "GTV-1", "Spinal-Cord", "Lung-Left", "Lung-Right"
    tumour, cord, left, right = (read_mask(folder / "rtstruct.dcm", volume, n) for n in names)
    assert all(-50 < np.median(volume.array[part]) < 80 for part in (tumour, cord))
    assert all(np.median(volume.array[part]) < -700 for part in (left, right))
    assert np.argwhere(right)[:, 2].mean() < 256 < np.argwhere(left)[:, 2].mean()
    found = np.array([lung_mask(pixels) > 0 for pixels in load_images(folder, every=6).images])
    assert dice(found, (left | right)[::6]) > 0.9
