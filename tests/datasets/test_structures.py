"""One structure gives one mask, whichever tool wrote it and whichever copy of the scan it is on."""

import cv2
import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom.sr.codedict import codes
from scipy import ndimage
from skimage.measure import find_contours

from featurekit.datasets import Lesion, Volume, read_mask, read_volume, write_volume
from tests.told import logged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHAPE = (12, 21, 23)
TISSUE = codes.SCT.Tissue


def items(*dicts):
    made = [pydicom.Dataset() for _ in dicts]
    for item, tags in zip(made, dicts, strict=True):
        item.update(tags)
    return made


def rtstruct(path, *structures, kind="CLOSED_PLANAR", frames=("1.2.4.1",) * 2):
    """Each structure is a list of outlines (n, 3), and goes by its number from 1."""

    def contour(points):
        return {"ContourGeometricType": kind, "ContourData": np.round(points, 2).ravel().tolist()}

    (data,) = items({"SOPClassUID": pydicom.uid.RTStructureSetStorage, "Modality": "RTSTRUCT"})
    data.SOPInstanceUID = "1.2.6"
    study = items({"RTReferencedSeriesSequence": items({"SeriesInstanceUID": "1.2.3.1"})})
    data.ReferencedFrameOfReferenceSequence = items(
        {"FrameOfReferenceUID": frames[0], "RTReferencedStudySequence": study}
    )
    data.StructureSetROISequence, data.ROIContourSequence = [], []
    for n, outlines in enumerate(structures, 1):
        own = {"ROINumber": n, "ReferencedFrameOfReferenceUID": frames[n - 1]}
        data.StructureSetROISequence += items(own)
        drawn = {"ReferencedROINumber": n, "ContourSequence": items(*map(contour, outlines))}
        data.ROIContourSequence += items(drawn)
    data.ensure_file_meta()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    data.save_as(path, enforce_file_format=True)
    return path


def seg(path, folder, mask, kind="BINARY", **stated):
    sources = [pydicom.dcmread(folder / f"{n}.dcm") for n in range(len(mask))]
    segment = highdicom.seg.SegmentDescription(1, "A", TISSUE, TISSUE, "MANUAL")
    ids = "1.2.5.1", 9, "1.2.5.2", 1, "maker", "model", "1", "1"
    data = highdicom.seg.Segmentation(sources, mask.astype(np.uint8), kind, [segment], *ids)
    data.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].update(stated)
    data.save_as(path)
    return path


@pytest.fixture
def copies(tmp_path, series):
    """Writes a series, and gives its folder, and its volume as read from DICOM and from NIfTI."""

    def write(spacing=(2, 1, 1), origin=(0, 0, 0)):
        scan = Volume.from_spacing(
            np.random.default_rng(0).integers(-900, 99, SHAPE), spacing, origin
        )
        required = "PatientBirthDate PatientSex StudyID AccessionNumber StudyDate StudyTime"
        tags = dict.fromkeys(required.split(), "") | {"SliceThickness": spacing[0]}
        folder = series("ct", scan.array, scan.affine, **tags)
        write_volume(volume := read_volume(folder), tmp_path / "ct.nii.gz")
        return folder, [volume, read_volume(tmp_path / "ct.nii.gz")]

    return write


def square(z, low=4.5, high=14.5):
    return np.array([(low, low, z), (high, low, z), (high, high, z), (low, high, z)])


def blank(step=1, depth=30):
    return Volume.from_spacing(np.zeros((depth, 21, 23)), (step, 1, 1))


def by_slice(mask):
    return mask.sum(axis=(1, 2)).tolist()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_every_format_gives_the_drawn_mask_on_a_series_and_its_copy(tmp_path, copies, seed):
    rng = np.random.default_rng(seed)
    pixel = round(rng.uniform(0.5, 1), 6)
    spacing = rng.choice([0.625, 1, 2.5, 5]), pixel, pixel
    folder, volumes = copies(spacing, rng.uniform(-300, 300, 3).round(3))
    drawn = ndimage.gaussian_filter(rng.normal(size=SHAPE), 1) > 0  # With holes and islands.
    first, last = rng.integers(0, 4), rng.integers(8, 13)
    drawn[:first] = drawn[last:] = drawn[first + 2 : first + 2 + seed % 3] = False

    def outlines(trace):
        flat = [(z, each) for z, pixels in enumerate(drawn) for each in trace(np.pad(pixels, 1))]
        return [volumes[0].to_patient(np.insert(each - 1.0, 0, z, axis=1)) for z, each in flat]

    def through_centres(pixels):  # As rt-utils draws.
        found, _ = cv2.findContours(pixels.view(np.uint8), cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
        return [each[:, 0, ::-1] for each in found]

    write_volume(Volume(drawn.astype(np.uint8), volumes[0].affine), tmp_path / "labels.nii.gz")
    files = [
        rtstruct(tmp_path / "centres.dcm", outlines(through_centres)),
        rtstruct(tmp_path / "edges.dcm", outlines(lambda pixels: find_contours(pixels, 0.5))),
        seg(tmp_path / "seg.dcm", folder, drawn, ["BINARY", "FRACTIONAL", "LABELMAP"][seed % 3]),
        tmp_path / "labels.nii.gz",
    ]
    for path in files:
        for volume in volumes:
            np.testing.assert_array_equal(read_mask(path, volume), drawn, err_msg=path.name)


@pytest.mark.parametrize(
    ("heights", "slices"),
    [
        ([3, 4, 5, 7, 9, 12], range(3, 13)),
        ([3, 4, 5, 6, 8, 10], range(3, 11)),
        ([3, 4, 5, 9, 10], [3, 4, 5, 9, 10]),
        ([3.4, 5.4, 8.4, 10.4], range(3, 12)),
    ],
)
def test_uneven_planes_leave_no_stripes_and_pieces_stay_apart(tmp_path, heights, slices):
    mask = read_mask(rtstruct(tmp_path / "rs.dcm", map(square, heights)), blank())
    assert np.flatnonzero(mask.any(axis=(1, 2))).tolist() == list(slices)
    assert set(by_slice(mask)) == {0, 100}


def test_sparse_outlines_give_one_mask_on_a_series_and_its_copy(tmp_path, copies, caplog):
    path = rtstruct(tmp_path / "rs.dcm", map(square, [2, 5, 8]))
    assert [read_mask(path, volume).sum() for volume in copies((1, 1, 1))[1]] == [900, 900]
    assert "outlines_filled_in" in logged(caplog)


def test_an_island_off_its_plane_belongs_to_it(tmp_path):
    path = rtstruct(tmp_path / "rs.dcm", [*map(square, [3, 6, 9]), square(6.2, 16.5, 18.5)])
    assert by_slice(read_mask(path, blank()))[1:12] == [0, *[100] * 3, *[104] * 3, *[100] * 3, 0]


@pytest.mark.parametrize(
    ("kind", "area"), [("CLOSED_PLANAR", 175 - 16 + 4), ("CLOSEDPLANAR_XOR", 150 - 16 + 4)]
)
def test_crossing_outlines_add_up_and_nested_ones_alternate(tmp_path, kind, area):
    outlines = [square(4), square(4, 9.5, 19.5), square(4, 5.5, 9.4), square(4, 6.5, 8.5)]
    assert read_mask(rtstruct(tmp_path / "rs.dcm", outlines, kind=kind), blank()).sum() == area


def test_an_outline_of_over_64_kb(tmp_path):
    corners = square(4)
    outline = np.linspace(corners, np.roll(corners, -1, axis=0), 1500, axis=1).reshape(-1, 3)
    path = rtstruct(tmp_path / "rs.dcm", [outline])
    stored = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence[0].get_item("ContourData")
    assert (stored.VR, read_mask(path, blank()).sum()) == ("UN", 100)


def test_each_structure_has_its_own_frame_of_reference(tmp_path, copies):
    volume = copies()[1][0]
    path = rtstruct(tmp_path / "rs.dcm", [square(4)], [square(4)], frames=("1.2.4.1", "1.2.4.2"))
    assert read_mask(path, volume, 1).sum() == 100
    with pytest.raises(ValueError, match="another frame of reference"):
        read_mask(path, volume, 2)


@pytest.mark.parametrize("slices", [[4, 5, 6, 7], [5], [2, 8]])
@pytest.mark.parametrize(
    "stated", [{"SpacingBetweenSlices": 4}, {"SpacingBetweenSlices": None, "SliceThickness": 4}]
)
@pytest.mark.slow
def test_a_seg_s_positions_count_and_not_its_stated_spacing(tmp_path, copies, slices, stated):
    (folder, volumes), drawn = copies(), np.zeros(SHAPE, bool)
    drawn[slices, 3:9, 4:8] = True
    path = seg(tmp_path / "seg.dcm", folder, drawn, **stated)
    for volume in volumes:
        np.testing.assert_array_equal(read_mask(path, volume), drawn)
    if len(slices) == 4:
        assert read_mask(path, blank(0.5, 48)).sum() == 4 * drawn.sum()


def label_image(path, values, origin=(0, 0, 0), **fields):
    image = SimpleITK.GetImageFromArray(values, isVector=values.ndim == 4)
    image.SetOrigin(origin)
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    SimpleITK.WriteImage(image, path)
    return path


def ball(radius=5):
    return radius > np.linalg.norm(np.indices((30, 21, 23)).T - (15, 10, 11), axis=-1).T


@pytest.mark.parametrize(
    ("height", "dtype", "order"), [(1, "f4", 3), (255, "f4", 3), (255, "u1", 1), (2, "f4", 1)]
)
def test_an_interpolated_mask_is_cut_at_half_its_height(tmp_path, height, dtype, order):
    moved = ndimage.shift(ball() * 1.0, (0.2, 0.3, 0.15), order=order)
    path = label_image(tmp_path / "m.nrrd", (moved * height).astype(dtype))
    np.testing.assert_array_equal(read_mask(path, blank()), moved >= 0.5)


def test_blended_labels_are_refused(tmp_path):
    blended = ndimage.shift(ball(9) + 1.0 * ball(3), (0.3, 0.3, 0.3), order=1)
    with pytest.raises(ValueError, match="blended into fractions"):
        read_mask(label_image(tmp_path / "m.nrrd", blended), blank())


def test_slicer_s_background_and_its_older_layers(tmp_path):
    names = {"Segment0_Name": "Background", "Segment1_Name": "Nodule"}
    layers = np.stack([~ball(), ball()], axis=-1).astype("u1")
    values = {"Segment0_LabelValue": 1, "Segment1_LabelValue": 2}
    for path in (
        label_image(tmp_path / "old.seg.nrrd", layers, **names),
        label_image(tmp_path / "new.seg.nrrd", (ball() + 1).astype("u1"), **names, **values),
    ):
        for name in (None, "nodule", 2):
            np.testing.assert_array_equal(read_mask(path, blank(), name), ball())


def test_a_label_image_that_is_partly_outside(tmp_path, caplog):
    read_mask(label_image(tmp_path / "m.nrrd", np.ones((4, 5, 8), "u1"), (17, 2, 2)), blank())
    assert "75%" in logged(caplog, "mask_beyond_scan")[0]


@pytest.mark.parametrize("away", [8, 20, 50])
def test_a_stray_voxel_is_left_out_and_a_satellite_is_not(away):
    scan = Volume.from_spacing(np.full((9, 20, 70), -850), (2.5, 1, 1))
    mask = np.zeros(scan.array.shape, bool)
    mask[4:6, 8:12, 5:9] = mask[4, 10, 8 + away] = True
    assert Lesion(scan, mask=mask).patch().mask.sum() == 32
    mask[4, 2:5, 12:15] = True
    assert Lesion(scan, mask=mask).patch().mask.sum() == 32 + 9


@pytest.mark.parametrize(("height", "dtype", "order"), [(255, "i2", 3), (100, "u1", 1)])
def test_whole_numbers_that_were_interpolated_are_cut_too(tmp_path, height, dtype, order):
    moved = ndimage.shift(ball() * 1.0, (0.2, 0.3, 0.15), order=order)
    path = label_image(tmp_path / "m.nrrd", (moved * height).astype(dtype))
    assert read_mask(path, blank()).sum() == pytest.approx((moved >= 0.5).sum(), rel=0.02)


def test_many_thin_labels_up_to_255_are_no_fractions(tmp_path):
    labels = ball().astype("u1") * 255
    labels[:9, :4, :4] = np.arange(1, 10)[:, None, None]
    assert read_mask(label_image(tmp_path / "m.nrrd", labels), blank(), 3).sum() == 16


def test_labels_blended_by_a_spline_or_too_small_to_be_flat_are_refused(tmp_path):
    apart = 3.0 * ball() + np.roll(ball(2), 10, axis=0)
    for labels, order in [(ball(9) + 1.0 * ball(3), 3), (apart, 1)]:
        blended = ndimage.shift(labels, (0.3, 0.3, 0.3), order=order)
        with pytest.raises(ValueError, match="blended into fractions"):
            read_mask(label_image(tmp_path / "m.nrrd", blended), blank())


@pytest.mark.parametrize("inside", [7.5, -0.5])
def test_logits_are_refused(tmp_path, inside):
    with pytest.raises(ValueError, match="far below 0"):
        read_mask(label_image(tmp_path / "m.nrrd", np.where(ball(), inside, -6.5)), blank())


def test_a_lone_frame_that_covers_several_slices_is_noted(tmp_path, copies, caplog):
    (folder, volumes), drawn = copies(), np.zeros(SHAPE, bool)
    drawn[5, 3:9, 4:8] = True
    read_mask(seg(tmp_path / "seg.dcm", folder, drawn, SpacingBetweenSlices=6), volumes[0])
    assert "6 mm" in logged(caplog, "thick_frames")[0]


def test_a_fractional_segment_under_one_half_is_not_called_empty(tmp_path, copies):
    (folder, volumes), drawn = copies(), np.zeros(SHAPE, bool)
    drawn[5:7, 3:9, 4:8] = True
    data = pydicom.dcmread(path := seg(tmp_path / "seg.dcm", folder, drawn, "FRACTIONAL"))
    data.PixelData = (data.pixel_array // 255 * 102).tobytes()
    data.save_as(path)
    with pytest.raises(ValueError, match=r"at most 0\.4"):
        read_mask(path, volumes[0])
