"""Networks on lesions: pooling at the centre, views, planes, and training."""

from pathlib import Path

import numpy as np
import pytest

from featurekit._core.images import ArraySlice, Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.extractors import (
    DCNNExtractor,
    DINOv2Extractor,
    LungCFEx24Extractor,
    VGG16Extractor,
)
from featurekit.extractors._networks.pooling import centre_pool
from featurekit.extractors._networks.readout import views
from featurekit.extractors._runtime.extraction import mean_over_planes, run_batches

pytestmark = pytest.mark.slow

frozen = pytest.mark.parametrize("cls", [VGG16Extractor, DINOv2Extractor])


def nodule(radius_mm=6, seed=0):
    """A ball in noisy lung, on a grid of 2 mm. The noise makes every plane and view differ."""
    distance = 2 * np.linalg.norm(np.indices((25, 25, 25)) - 12, axis=0)
    noise = np.random.default_rng(seed).normal(0, 80, distance.shape)
    return np.where(distance < radius_mm, 0, -800) + noise


def lesion(array):
    return ArrayLesion(Patch.around(Volume.from_spacing(array, (2, 2, 2))))


def assert_close(features, expected):
    np.testing.assert_allclose(features, expected, rtol=1e-4, atol=1e-4)


@frozen
def test_the_lesion_layer_equals_pytorch(cls):
    with np.load(Path(__file__).parent / "reference" / "lesion.npz") as reference:
        features = cls("lesion").transform(reference[f"{cls.name}_images"])
        assert_close(features, reference[cls.name])


@frozen
def test_a_lesion_gets_the_mean_of_its_planes(cls, tmp_path):
    solid, flat = lesion(nodule()), lesion(nodule()[12:13])
    planes = cls("lesion").transform(solid.planes())
    assert np.abs(planes[0] - planes.mean(0)).max() > 0.01
    # All three have the same first plane, which the cache must not take for the whole.
    images = Images([flat, solid, ArraySlice(solid.load())])
    features = cls("lesion", memory=tmp_path).transform(images)
    assert_close(features, [planes[0], planes.mean(0), planes[0]])


@pytest.mark.parametrize(
    ("cls", "change"),
    [
        (DINOv2Extractor, lambda array: array[:, :, ::-1]),
        (VGG16Extractor, lambda array: array[::-1, :, ::-1]),
        (VGG16Extractor, lambda array: array.transpose(2, 0, 1)),
    ],
)
def test_a_mirrored_or_turned_lesion_has_the_same_features(cls, change):
    images = Images(map(lesion, [nodule(), change(nodule()), nodule(seed=1)]))
    features, changed, other = cls("lesion").transform(images)
    assert np.linalg.norm(changed - features) < 0.01 * np.linalg.norm(other - features)


@pytest.mark.parametrize(
    ("cls", "size"),
    [
        (VGG16Extractor, 1_735_488),  # Seven convolutions.
        (DINOv2Extractor, 22_056_576 - 384 - 6 * 1_775_232),  # No mask token, and six blocks.
    ],
)
def test_later_layers_are_not_read_and_the_rest_can_be_passed_back(cls, size):
    weights = cls("lesion").get_weights()
    assert sum(array.size for array in weights.values()) == size
    passed = cls("lesion", weights=cls().get_weights())
    assert passed.weights_digest() == cls("lesion", weights=weights).weights_digest()


def test_the_lesion_layer_has_cache_entries_of_its_own(tmp_path, monkeypatch):
    for cls in (VGG16Extractor, DINOv2Extractor):
        monkeypatch.setattr(cls, "_compute", lambda self, _: [np.full(2560, len(self.layer))])
        for layer in ("gap", "lesion"):
            features = cls(layer, memory=tmp_path).transform(np.zeros((1, 8, 8), np.uint8))
            assert (features == len(layer)).all()


def test_the_gaussian_is_central_with_a_deviation_of_3_mm_in_45():
    y, x = (np.indices((30, 60)) + 0.5) * np.reshape([45 / 30, 45 / 60], (2, 1, 1)) - 22.5
    maps = np.stack([np.ones_like(x), y, x, y**2, x**2], axis=-1)
    assert_close(centre_pool(maps[None]), [[1, 0, 0, 9, 9]])


def test_eight_views_are_the_four_turns_of_a_picture_and_of_its_mirror_image():
    picture = np.arange(9).reshape(3, 3)
    turns = [np.rot90(side, k) for side in (picture, picture[:, ::-1]) for k in range(4)]
    shown = [view[0].tolist() for view in views(picture[None], 8)]
    assert sorted(shown) == sorted(turn.tolist() for turn in turns)


@pytest.mark.parametrize("batch_size", [1, 2, 16])
def test_planes_keep_to_their_lesion_across_batches(batch_size):
    arrays = [nodule(seed=seed) for seed in range(4)]
    lesions = [lesion(array) for array in (arrays[0], arrays[1][:1], arrays[2], arrays[3][:1])]

    def run(planes):
        return run_batches(lambda pixels: pixels[:, 50], planes, batch_size)

    expected = [np.mean(item.planes(), axis=0)[50] for item in lesions]
    assert_close(list(mean_over_planes(run, Images(lesions), 112)), expected)


@pytest.mark.parametrize(
    "extractor",
    [LungCFEx24Extractor(input_size=32, epochs=15, batch_size=8), DCNNExtractor(epochs=15)],
    ids=lambda extractor: extractor.name,
)
def test_a_network_learns_from_the_first_plane_and_answers_from_it(extractor):
    labels = np.arange(24) % 2
    images = Images(lesion(nodule((4, 10)[label], seed)) for seed, label in enumerate(labels))
    seen, unseen = images[:16], images[16:]
    probabilities = extractor.fit(seen, labels[:16]).predict_proba(unseen)
    assert (probabilities.argmax(1) == labels[16:]).all()
    seen, unseen = ([item.planes()[0] for item in part.slices] for part in (seen, unseen))
    assert_close(extractor.fit(seen, labels[:16]).predict_proba(unseen), probabilities)
