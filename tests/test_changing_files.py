"""A file that changes during a run leaves nothing wrong in the cache."""

import os
from contextlib import suppress
from functools import partial

import cv2
import joblib
import nibabel
import numpy as np
import pytest

from featurekit._core.images import Images, Slice
from featurekit.datasets import Fingerprints, as_images, infer_groups, load_images, make_phantoms
from featurekit.evaluation._controls import thumbnails
from featurekit.extractors import LungCFEx24Extractor, TextureExtractor
from featurekit.preprocessing import Denoiser, LungSegmenter

pytestmark = pytest.mark.slow

ORIGINALS = list(make_phantoms(2, 2, size=64).images)
OTHER = ORIGINALS[-1]


def overwrite(path, pixels):
    """As ``cp -p`` might: neither the size nor the time tells."""
    cv2.imwrite(str(path), pixels)
    os.utime(path, (1, 1))


class Unsteady(Slice):
    """A file that holds another picture from its ``start``-th reading on."""

    def __init__(self, path, start):
        super().__init__()
        self.source = as_images([path]).slices[0]
        self.readings, self.start = 0, start

    def load(self):
        self.readings += 1
        if self.readings == self.start:
            overwrite(self.source.path, OTHER)
        return self.source.load()

    def stamp(self):
        return self.source.stamp()

    def __str__(self):
        return str(self.source)


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{name}.bmp" for name in "wxyz"]
    for path, pixels in zip(paths, ORIGINALS, strict=True):
        overwrite(path, pixels)
    return paths


def texture(images, memory, n_jobs=None):
    return TextureExtractor(memory=memory, n_jobs=n_jobs).transform(images)


def network(images, memory):
    extractor = LungCFEx24Extractor(input_size=32, epochs=1, batch_size=4, memory=memory)
    return extractor.fit(images, [0, 0, 1, 1]).params_


COMPUTATIONS = {
    "features": texture,
    "derived": lambda images, memory: texture(Denoiser().transform(images), memory),
    "masks": lambda images, memory: list(LungSegmenter(memory=memory).regions(images)),
    "masked": lambda images, memory: list(LungSegmenter(memory=memory).transform(images)),
    "masked features": lambda images, memory: texture(
        LungSegmenter(memory=memory).transform(images), memory
    ),
    "thumbnails": thumbnails,
    "fingerprints": lambda images, memory: Fingerprints.of(images, memory).records.tobytes(),
    "network": network,
}


def assert_cache_is_sound(compute, paths, memory):
    for pixels in (ORIGINALS[0], OTHER):
        overwrite(paths[0], pixels)
        np.testing.assert_equal(compute(as_images(paths), memory), compute(as_images(paths), None))


@pytest.mark.parametrize("name", COMPUTATIONS)
def test_a_value_is_stored_only_under_the_pixels_that_made_it(name, paths, tmp_path):
    with suppress(ValueError):
        COMPUTATIONS[name](as_images([Unsteady(paths[0], 2), *paths[1:]]), tmp_path)
    assert_cache_is_sound(COMPUTATIONS[name], paths, tmp_path)


def test_groups_too(paths, tmp_path):
    class Replaced(Unsteady):
        def load(self):
            pixels = self.source.load()
            overwrite(self.source.path, OTHER)
            os.utime(self.source.path)
            return pixels

    with suppress(ValueError):
        infer_groups([Replaced(paths[0], None), *paths[1:]], memory=tmp_path)
    assert_cache_is_sound(lambda X, memory: infer_groups(X, memory=memory), paths, tmp_path)


def changed_on_a_worker(driver, item):
    if os.getpid() == driver or item.digest != as_images(ORIGINALS).digests[0]:
        return item.load()
    return OTHER.copy()


def test_a_worker_that_reads_other_pixels_is_noticed(paths, tmp_path):
    images = as_images(paths).map(partial(changed_on_a_worker, os.getpid()))
    with joblib.parallel_config("loky"), pytest.raises(ValueError, match=r"w\.bmp changed"):
        texture(images, tmp_path, n_jobs=2)
    assert_cache_is_sound(texture, paths, tmp_path)


def test_a_mask_is_held_like_its_slice(paths, tmp_path):
    def regions(images, memory, mask=None):
        masked = as_images(ORIGINALS).slices[1].with_mask(mask or images.slices[0])
        return LungSegmenter(memory=memory).regions(Images([masked]))[0]

    with pytest.raises(ValueError, match=r"w\.bmp changed"):
        regions(None, tmp_path, Unsteady(paths[0], 2))
    assert_cache_is_sound(regions, paths, tmp_path)


def test_a_volume_that_is_restored_with_its_old_time_is_read_again(tmp_path):
    path = tmp_path / "scan.nii"
    for level in (1, 2):
        nibabel.save(nibabel.Nifti1Image(np.full((4, 4, 3), level, np.uint8), np.eye(4)), path)
        os.utime(path, (1, 1))
        assert load_images(path).images[0][0, 0] == level
