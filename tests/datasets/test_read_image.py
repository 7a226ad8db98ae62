import csv
import re
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from featurekit.datasets import as_images, read_image
from featurekit.datasets._formats.read import open_image

EXPECTED = Path(__file__).parents[1] / "fixtures" / "input-cases" / "expected.csv"
ROWS = list(csv.DictReader(EXPECTED.read_text("utf-8").splitlines()))
NO_RESCALE = {"RescaleSlope": None, "RescaleIntercept": None, "RescaleType": None}


def error(pixels, reference):
    assert pixels.dtype == np.uint8
    return np.abs(pixels.astype(int) - reference).mean()


def assert_contrast(pixels, reference):
    assert np.corrcoef(pixels.ravel(), reference.ravel())[0, 1] > 0.9
    assert len(np.unique(pixels)) >= 32
    assert np.ptp(np.percentile(pixels, [1, 99])) >= 64


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_input_case(row, cases, reference):
    path = cases / row["file"]
    if row["expect"] == "refuse":
        with pytest.raises(ValueError, match=re.escape(row["file"])):
            read_image(path)
    elif row["expect"] == "contrast":
        assert_contrast(read_image(path), reference)
    else:
        assert error(read_image(path), reference) <= float(row["tolerance"])


@pytest.mark.parametrize(
    ("offset", "dtype", "padding"),
    [
        (0, "i2", None),
        (0, ">i2", -3024),
        (0, "i2", -32768),
        (0, "u2", None),
        (0, "f2", None),
        (0, "i4", None),
        (0, "f4", np.nan),
        (0, "f8", -2000),
        (1024, "u2", None),
        (1024, "i2", -976),
        (1024, "u2", 63536),
        (1024, "f4", None),
        (32768, "u2", None),
        (32768, "u2", 0),
    ],
)
def test_hounsfield_units_are_windowed_whatever_their_offset(
    tmp_path, hu, reference, offset, dtype, padding
):
    values = (hu.astype(int) + offset).astype(dtype)
    if padding is not None:
        values[:16] = padding
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert error(read_image(tmp_path / "a.tif")[16:], reference[16:]) < 0.1


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1, "u2"), (16, "u2"), (256, "u2"), (1 / 255, "f4"), (1 / 255, "f8"), (1, "f4"), (1, "i4")],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_pictures_keep_their_levels(tmp_path, reference, scale, dtype, channels):
    values = np.dstack([reference * float(scale)] * channels).squeeze().astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if channels == 3 else None)
    assert error(read_image(tmp_path / "a.tif"), reference) <= 1


@pytest.mark.parametrize(
    "store",
    [
        lambda grey: (grey * 4).astype("u2"),
        lambda grey: (grey * 40 + 20000).astype("u2"),
        lambda grey: (grey * 257 - 32768).astype("i2"),
        lambda grey: ((grey - grey.mean()) / grey.std()).astype("f4"),
        lambda grey: (grey / 65535).astype("f4"),
        lambda grey: np.where(grey == grey[0, 0], np.inf, grey / 127.5 - 1).astype("f4")[1:],
    ],
)
def test_unknown_scales_keep_their_contrast(tmp_path, reference, store):
    values = store(reference.astype(float))
    tifffile.imwrite(tmp_path / "a.tif", values)
    finite = np.isfinite(values)
    assert_contrast(read_image(tmp_path / "a.tif")[finite], reference[-len(values) :][finite])


def test_a_hot_pixel_does_not_flatten_the_rest(tmp_path, reference):
    values = reference.astype(np.uint16) * 16
    values[0, 0] = 65535
    cv2.imwrite(str(tmp_path / "a.png"), values)
    assert_contrast(read_image(tmp_path / "a.png"), reference)


def test_deep_tiffs_with_several_channels(tmp_path, hu, reference):
    path, stored = tmp_path / "a.tif", (hu + 1024).astype("u2")
    tifffile.imwrite(path, np.stack([stored] * 3), photometric="rgb", planarconfig="separate")
    assert error(read_image(path), reference) == 0
    with_alpha = np.dstack([stored, np.full_like(stored, 65535)])
    tifffile.imwrite(path, with_alpha, photometric="minisblack", extrasamples=["unassalpha"])
    assert error(read_image(path), reference) == 0
    for options in ({"imagej": True, "truncate": True}, {"planarconfig": "separate"}):
        tifffile.imwrite(path, np.stack([stored] * 5), photometric="minisblack", **options)
        with pytest.raises(ValueError, match="5 pictures"):
            read_image(path)


@pytest.mark.filterwarnings("error")
def test_a_blank_deep_picture_is_blank(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 4), -1000, "f4"))
    assert np.ptp(read_image(tmp_path / "a.tif")) == 0


def test_white_is_zero_at_16_bits(tmp_path, reference):
    values = (255 - reference).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite")
    assert error(read_image(tmp_path / "a.tif"), reference) == 0


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, np.flip), (6, np.rot90), (8, lambda a: np.rot90(a, -1))],
)
def test_orientation_tags(tmp_path, reference, suffix, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(stored(reference[:80])).save(path, exif=exif, **_best(suffix))
    assert error(read_image(path), reference[:80]) < 2


def _best(suffix):
    return {"jpg": {"quality": 98}, "webp": {"lossless": True}}.get(suffix, {})


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "gif", "pgm", "jp2"])
def test_whole_pictures_read_and_cut_ones_do_not(tmp_path, reference, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(reference).save(path, **_best(suffix))
    assert error(read_image(path), reference) < 2
    data = path.read_bytes()
    for share in (0.002, 0.3, 0.95):
        path.write_bytes(data[: int(len(data) * share)])
        with pytest.raises(ValueError, match=path.name):
            read_image(path)


@pytest.mark.parametrize("ending", [bytes(20000), b"\xff\xd9"], ids=["zeros", "marker"])
def test_a_cut_jpeg_is_refused_however_it_ends(tmp_path, cases, ending):
    (tmp_path / "a.jpg").write_bytes((cases / "truncated.jpg").read_bytes() + ending)
    with pytest.raises(ValueError, match="cut off"):
        read_image(tmp_path / "a.jpg")


def test_a_jpeg_may_really_end_in_grey(tmp_path, reference):
    pixels = np.vstack([reference, np.full_like(reference, 128)])
    cv2.imwrite(str(tmp_path / "a.jpg"), pixels)
    assert error(read_image(tmp_path / "a.jpg"), pixels) < 2


@pytest.mark.parametrize(
    "name", ["unsigned_12bit.dcm", "jpeg2000.dcm", "jpeg_lossless.dcm", "rle.dcm"]
)
def test_dicom_cut_anywhere_is_refused(tmp_path, cases, name):
    data = (cases / name).read_bytes()
    for length in [*range(130, 1000, 37), len(data) // 2, len(data) - 100]:
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut"):
            read_image(tmp_path / "cut")


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_several_pages_are_not_one_image(tmp_path, reference, suffix):
    pages = [Image.fromarray(reference), Image.fromarray(255 - reference)]
    pages[0].save(tmp_path / f"a.{suffix}", save_all=True, append_images=pages[1:])
    with pytest.raises(ValueError, match="2 pictures"):
        read_image(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("side", [8001, 11000, 60000])
def test_huge_images_are_refused_from_the_header(tmp_path, cases, dicom, side):
    data = bytearray((cases / "reference.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 2), np.uint8))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[tag].overwrite(side)
    for path in (tmp_path / "a.png", tmp_path / "a.tif", dicom("a", Rows=side, Columns=side)):
        with pytest.raises(ValueError, match="64 megapixels"):
            read_image(path)


def test_the_window_applies_to_ct_alone(cases, hu, reference):
    expected = np.clip((hu + 160) / 400 * 255, 0, 255).round()
    for name in ("signed.dcm", "hu_plus_1024_16bit.png"):
        assert error(read_image(cases / name, window=(40, 400)), expected) < 0.05
    assert error(read_image(cases / "reference.png", window=(40, 400)), reference) == 0


@pytest.mark.parametrize("window", [(0, 0), (0, -5), (1,), "lung", (np.nan, 1), None])
def test_bad_window(cases, window):
    with pytest.raises(ValueError, match="positive width"):
        read_image(cases / "signed.dcm", window=window)


@pytest.mark.parametrize(
    "tags",
    [
        {"syntax": uid.ExplicitVRBigEndian},
        {"RescaleType": "US"},
        {"RescaleSlope": None},
        {"Modality": "OT", "SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"RescaleIntercept": 0},
        {"ImageOrientationPatient": "", "ImagePositionPatient": [1], "PixelSpacing": None},
        {"PixelPaddingValue": 1024},
        NO_RESCALE,
    ],
    ids=str,
)
def test_ct_with_odd_headers(dicom, reference, tags):
    assert error(read_image(dicom("a.png", **tags)), reference) == 0


def test_deflated_dicom(tmp_path, dicom, hu, reference):
    data = pydicom.dcmread(dicom("a", np.tile((hu + 1024).astype("u2"), (3, 3))))
    data.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    data.save_as(tmp_path / "b")
    assert error(read_image(tmp_path / "b"), np.tile(reference, (3, 3))) == 0


def test_bright_padding_is_black(dicom, hu):
    stored = (hu + 1024).astype("u2")
    stored[:9] = 63536
    assert read_image(dicom("a", stored, PixelPaddingValue=63536))[:9].max() == 0


@pytest.mark.parametrize("rescale", [NO_RESCALE, {"RescaleIntercept": 0, "RescaleType": "US"}])
def test_captures_are_read_as_pictures(dicom, reference, rescale):
    rgb = np.dstack([reference] * 3)
    ramp = (np.arange(256, dtype="<u2")[::-1] * 257).tobytes()
    palette = {}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = ramp
    for path in (
        dicom("grey", reference, **rescale),
        dicom("inverse", 255 - reference, "MONOCHROME1", **rescale),
        dicom("deep", reference.astype("u2") * 257, **rescale),
        dicom("rgb", rgb, "RGB", **rescale),
        dicom("ybr", np.where([True, False, False], rgb, 128), "YBR_FULL", **rescale),
        dicom("palette", 255 - reference, "PALETTE COLOR", **rescale, **palette),
    ):
        assert error(read_image(path), reference) == 0, path.name


def test_a_capture_that_kept_the_rescale_of_its_scan(dicom, reference):
    assert error(read_image(dicom("a", reference)), reference) == 0


def test_lossless_jpeg_needs_no_plug_in(cases, monkeypatch):
    expected = pydicom.dcmread(cases / "jpeg_lossless.dcm").pixel_array
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGLosslessSV1), "_available", {})
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEGLossless), "_available", {})
    (stored,) = open_image(cases / "jpeg_lossless.dcm").labels([0])
    np.testing.assert_array_equal(stored, expected)


def test_a_missing_decoder_gets_the_install_command(cases, monkeypatch):
    monkeypatch.setattr(pydicom.pixels.get_decoder(uid.JPEG2000Lossless), "_available", {})
    with pytest.raises(ValueError, match=r'pip install "\.\[dicom\]"'):
        read_image(cases / "jpeg2000.dcm")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone"):
        read_image(tmp_path / "gone.png")


def test_as_images_takes_arrays_and_paths(cases, reference):
    paths = [cases / "rgba.png", str(cases / "signed.dcm")]
    for given in (
        paths,
        np.array(paths, object),
        np.array(paths, str),
        pd.Series(paths, index=[7, 3]),
        pd.DataFrame({"path": paths}),
        np.stack([reference] * 2),
        [reference, paths[0]],
    ):
        np.testing.assert_array_equal(list(as_images(given)), [reference] * 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((2, 8, 8)), "float64"),
        (np.zeros((8, 8), np.uint8), r"\[image\]"),
        (np.zeros((2, 8, 8, 3), np.uint8), "colour"),
        (np.zeros((8, 8, 3), np.uint8), "colour"),
        ([np.zeros((8, 8, 3), np.uint8)], "image 0 has shape"),
        ([], "none"),
        ("scans", "load_images"),
        (None, "NoneType"),
    ],
)
def test_as_images_refuses(given, message):
    with pytest.raises(ValueError, match=message):
        as_images(given)


def test_a_changed_file_gets_a_new_digest(tmp_path, png):
    png("a.png")
    images = as_images([tmp_path / "a.png"])
    before = images.digests
    cv2.imwrite(str(tmp_path / "a.png"), np.eye(40, dtype=np.uint8))
    assert images.digests != before


@pytest.mark.slow
def test_importing_datasets_stays_light():
    code = (
        "import sys, featurekit.datasets; print({'jax', 'pydicom', 'nibabel'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
