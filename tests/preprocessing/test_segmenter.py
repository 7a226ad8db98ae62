import logging
import pickle
import re

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import filters, measure, morphology, segmentation
from sklearn.base import clone

from featurekit._core.images import ArraySlice, Images
from featurekit.datasets import load_images, make_phantoms, read_image
from featurekit.preprocessing import LungSegmenter, _segmenter, lung_mask
from tests.told import logged


@pytest.fixture(scope="module")
def data():
    return make_phantoms(36, 1)


def dice(first, second):
    first, second = first > 0, second > 0
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def without_lungs(level=180):
    return cv2.circle(np.full((96, 96), 20, np.uint8), (48, 48), 36, level, -1)


def with_mask(pixels, mask):
    return Images([ArraySlice(pixels, ArraySlice(mask))])


@pytest.mark.parametrize(
    "window",
    [lambda x: x, lambda x: x * 0.3, lambda x: 150 + x * 0.4, lambda x: (x - 110) * 2.5],
    ids=["lung", "dim", "pale", "soft tissue"],
)
@pytest.mark.slow
def test_the_lungs_are_found_in_any_window(data, window):
    shown = [window(image.astype(float)).clip(0, 255).astype(np.uint8) for image in data.images]
    assert np.mean(list(map(dice, map(lung_mask, shown), data.masks))) > 0.97


@pytest.mark.slow
def test_a_tight_crop_or_a_line_through_the_wall_loses_no_lung(data):
    image, lungs = data.images[2], data.masks[2]
    left, top, width, height = cv2.boundingRect(lungs)
    box = np.s_[top - 6 : top + height + 6, left + 1 : left + width - 1]
    assert dice(lung_mask(image[box]), lungs[box]) > 0.95
    image[top + height // 2, : left + 10] = 0
    assert dice(lung_mask(image), lungs) > 0.95


def test_masses_on_the_wall_or_hilum_stay_in_the_region(data):
    malignant = data.subset(data.labels == "malignant")
    shown = LungSegmenter().transform(malignant.images)
    attached = 0
    for image, kept, mass in zip(malignant.images, shown, malignant.nodules, strict=True):
        attached += lung_mask(image)[mass > 0].mean() < 0.5
        np.testing.assert_array_equal(kept[mass > 0], image[mass > 0])
        assert np.mean(kept > 0) < 0.35
    assert attached >= 3


def test_a_mass_that_fills_half_a_lung_stays_in_the_region(data):
    image, mass = data.images[2], data.masks[2] > 0
    mass[:115] = mass[:, 128:] = False
    image[mass] = 190
    assert LungSegmenter().regions([image])[0][mass].mean() > 0.95 * 255


def test_crop_is_the_bounding_box_of_the_region(data):
    rows, columns = np.nonzero(LungSegmenter().regions(data.images)[0])
    expected = data.images[0][rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    np.testing.assert_array_equal(LungSegmenter("crop").transform(data.images)[0], expected)


@pytest.mark.parametrize("method", ["body", "nine_step"])
@pytest.mark.slow
def test_blank_is_a_rectangle_over_all_lung_that_spares_the_corners(method):
    data = make_phantoms(9, 1, mark=True)
    blanked = LungSegmenter("blank", method).transform(data.images)
    for image, blank, lungs in zip(data.images, blanked, data.masks, strict=True):
        left, top, width, height = cv2.boundingRect(lungs)
        assert not blank[top : top + height, left : left + width].any()
        np.testing.assert_array_equal(blank[:24], image[:24])
        np.testing.assert_array_equal(blank[-24:], image[-24:])


def test_blank_hides_the_lungs_even_when_the_users_mask_is_a_nodule(data):
    blank = LungSegmenter("blank").transform(with_mask(data.images[1], data.nodules[1]))[0]
    assert not blank[data.masks[1] > 0].any()


@pytest.mark.parametrize("method", ["body", "nine_step"])
def test_a_slice_with_no_lungs_is_kept_whole_or_blanked(data, method):
    image = without_lungs()
    assert not lung_mask(image).any()
    assert LungSegmenter(method=method).found([data.images[0], image]).tolist() == [True, False]
    for roi in ("mask", "crop"):
        np.testing.assert_array_equal(LungSegmenter(roi, method).transform([image])[0], image)
    assert LungSegmenter("blank", method).transform([image])[0].max() == 20


def test_slices_kept_whole_are_logged_sparingly(caplog, monkeypatch):
    monkeypatch.setattr(_segmenter, "_kept_whole", set())
    images = [without_lungs(level) for level in range(150, 162)]
    with caplog.at_level(logging.WARNING, "featurekit"):
        for _ in range(3):
            list(LungSegmenter().transform(images))
    assert re.findall(r"in (\d+) of", caplog.text) == ["1", "10"]


@pytest.mark.slow
def test_any_picture_of_any_shape_gets_an_answer():
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (1, 700), (700, 2), *rng.integers(2, 300, (12, 2))]:
        blobs = cv2.resize(rng.integers(1, 256, (5, 5), np.uint8), tuple(shape)[::-1])
        for image in (blobs, np.full(shape, 7, np.uint8), rng.integers(1, 256, shape, np.uint8)):
            assert lung_mask(image).shape == image.shape
            assert LungSegmenter().transform([image])[0].any()
            assert LungSegmenter("blank", size=8).transform([image])[0].shape == (8, 8)


def test_the_users_mask_is_used_as_it_is(data, tmp_path):
    image, segmenter = data.images[0], LungSegmenter(memory=tmp_path)
    segmenter.transform([image])[0]
    for corner in (10, 40):
        mask = np.zeros_like(image)
        mask[corner : corner + 9, :9] = 1
        np.testing.assert_array_equal(segmenter.transform(with_mask(image, mask))[0], image * mask)
    resized = LungSegmenter("none", size=128).transform(with_mask(image, data.masks[0]))
    assert dice(segmenter.regions(resized)[0], data.masks[0][::2, ::2]) > 0.95
    with pytest.raises(ValueError, match=r"\(9, 256\) does not fit"):
        segmenter.transform(with_mask(image, mask[:9]))[0]


def test_masks_are_lazy_cached_and_never_stale(data, tmp_path, monkeypatch):
    calls, find = [], _segmenter.find_lungs
    monkeypatch.setattr(_segmenter, "find_lungs", lambda x: calls.append(1) or find(x))
    images = [image[:, :251] for image in data.images[:3]]
    lazy = LungSegmenter(memory=tmp_path).transform(images)
    assert not calls
    cold = list(lazy)
    warm = list(LungSegmenter(memory=tmp_path).transform(images[::-1]))
    list(LungSegmenter("blank", size=32, memory=tmp_path).transform(images))
    assert len(calls) == 3
    np.testing.assert_array_equal(cold, warm[::-1])
    np.testing.assert_array_equal(cold, list(LungSegmenter().transform(images)))
    for threshold, found in ((140, True), (5, False)):
        nine = LungSegmenter(method="nine_step", memory=tmp_path, threshold=threshold)
        assert nine.found(images[:1])[0] == found


@pytest.mark.slow
def test_a_cached_digest_is_that_of_the_picture(data, tmp_path):
    image = data.images[0]
    for _ in range(2):
        for X in ([image], [without_lungs()], with_mask(image, image > 200)):
            for settings in [{}, {"roi": "crop"}, {"roi": "blank"}, {"size": 32}]:
                for method in ("body", "nine_step"):
                    cached = LungSegmenter(method=method, memory=tmp_path, **settings).transform(X)
                    picture = LungSegmenter(method=method, **settings).transform(X)[0]
                    assert cached.digests == [ArraySlice(picture).digest]


def test_a_cached_digest_needs_no_masks_and_still_tells_of_whole_slices(
    tmp_path, monkeypatch, caplog
):
    cold = LungSegmenter(memory=tmp_path).transform([without_lungs()]).digests
    monkeypatch.setattr(_segmenter, "_kept_whole", set())
    monkeypatch.delattr(_segmenter._Finder, "masks")
    caplog.clear()
    assert LungSegmenter(memory=tmp_path).transform([without_lungs()]).digests == cold
    assert "no_lungs" in logged(caplog)


def test_results_survive_clone_and_pickle(data):
    segmenter = LungSegmenter("crop", size=40)
    shown = pickle.loads(pickle.dumps(clone(segmenter).fit_transform(data.images[:2])))
    assert shown.digests == segmenter.transform(np.array(list(data.images[:2]))).digests
    assert shown[0].shape == (40, 40)


@pytest.mark.slow
def test_the_nine_steps_equal_scikit_image():
    image = make_phantoms(2, 1, size=512).images[1]
    cropped = image[31:-31, 31:-31]
    steps = [cropped < 140]
    steps.append(segmentation.clear_border(steps[-1]))
    steps.append(morphology.closing(steps[-1], morphology.disk(2)))
    regions = measure.label(steps[-1])
    steps.append(np.isin(regions, 1 + np.argsort(np.bincount(regions.ravel())[1:])[-2:]))
    steps.append(morphology.erosion(steps[-1], morphology.disk(2)))
    steps.append(morphology.closing(steps[-1], morphology.disk(10)))
    steps.append(ndimage.binary_fill_holes(filters.roberts(steps[-1])))
    expected = [cropped, *(step * 255 for step in steps), cropped * steps[-1]]

    segmenter = LungSegmenter(method="nine_step")
    np.testing.assert_array_equal(list(segmenter.stages(image).values()), expected)
    np.testing.assert_array_equal(segmenter.transform([image])[0], np.pad(expected[-1], 31))


@pytest.mark.parametrize(
    "bad",
    [{"roi": "lungs"}, {"method": "unet"}, {"size": 0}, {"crop": 12}, {"radii": (2, 2)}],
    ids=str,
)
def test_a_bad_parameter_is_named(data, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        LungSegmenter(**bad).fit(data.images)


@pytest.mark.slow
def test_dice_on_real_reference_masks(real_data):
    paths = sorted((real_data / "lung-masks" / "images").iterdir())
    truth = [cv2.imread(str(path.parents[1] / "masks" / path.name), 0) for path in paths]
    assert np.mean(list(map(dice, map(lung_mask, map(read_image, paths)), truth))) >= 0.97


@pytest.mark.parametrize("name", ["iq-oth-nccd.csv", "chest-ct.csv"])
@pytest.mark.slow
def test_lungs_are_found_in_real_slices(real_data, name):
    assert LungSegmenter().found(load_images(real_data / name).images[::5]).mean() >= 0.97
