import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from featurekit.datasets import as_images, make_phantoms
from featurekit.preprocessing import LungSegmenter, lung_mask
from featurekit.report._segmentation import overlay, write_segmentations, write_view3d


@pytest.fixture(scope="module")
def data():
    return make_phantoms(1, 4, size=96)


def volume_in(page):
    arguments = page.read_text(encoding="utf-8").rpartition("Plotly.newPlot(")[2]
    (trace,), _ = json.JSONDecoder().raw_decode(arguments[arguments.index("[") :])
    return {
        name: np.frombuffer(base64.b64decode(trace[name]["bdata"]), trace[name]["dtype"])
        for name in ("x", "y", "z", "value")
    }


def test_overlay_colours_the_mask_alone(data):
    image, lungs = data.images[0], data.masks[0] > 0
    shown = overlay(image, lungs)
    np.testing.assert_array_equal(shown[..., 2] > shown[..., 0], lungs)
    np.testing.assert_array_equal(shown[~lungs, 1], image[~lungs])


@pytest.mark.parametrize("method", ["body", "nine_step"])
@pytest.mark.slow
def test_every_slice_gets_its_own_files(data, tmp_path, method):
    images = as_images([*data.images[:3], np.full((20, 30), 9, np.uint8)])
    paths = np.array(["a/1.png", "b/1.png", "b/1.jpg", "../" + "é" * 300 + ".png"])
    clashing = replace(data, images=images, paths=paths)
    assert write_segmentations(clashing, tmp_path, LungSegmenter(method=method), stages=True) == 1
    counts = {folder.name: len(list(folder.iterdir())) for folder in tmp_path.glob("*/")}
    assert counts == {"masks": 4, "regions": 4, "overlays": 4, "stages": 4}
    with Image.open(tmp_path / "masks" / "00001-1.png") as mask:
        assert np.mean((np.array(mask) > 0) == lung_mask(images[1])) > 0.97


@pytest.mark.slow
def test_the_volume_is_offline_and_in_millimetres(data, tmp_path):
    page = tmp_path / "view.html"
    write_view3d(replace(data, spacings=np.tile([5, 2, 3], (4, 1))), page, LungSegmenter())
    volume = volume_in(page)
    assert np.unique(volume["z"]).tolist() == [0, 5, 10, 15]
    _, rows, columns = np.nonzero(list(data.masks))
    assert np.ptp(volume["y"][volume["value"] > 0]) == pytest.approx(2 * np.ptp(rows), abs=4)
    assert np.ptp(volume["x"][volume["value"] > 0]) == pytest.approx(3 * np.ptp(columns), abs=6)
    assert b"<script src" not in page.read_bytes()

    write_view3d(data, page, LungSegmenter())
    assert np.unique(volume_in(page)["z"]).tolist() == [0, 1, 2, 3]
    assert b"not to scale" in page.read_bytes()


def test_a_volume_needs_several_slices_of_one_scan_with_lungs(data, tmp_path):
    for bad, message in [
        (data.subset([0]), "at least 2 slices"),
        (make_phantoms(2, 1, size=64), "2 groups"),
        (replace(data, images=as_images(np.zeros((4, 8, 8), np.uint8))), "no lungs"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_view3d(bad, tmp_path / "view.html", LungSegmenter())
    assert not list(tmp_path.iterdir())
