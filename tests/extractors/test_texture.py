import numpy as np
import pytest
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import gabor

from featurekit._core.images import ArraySlice
from featurekit.datasets import make_phantoms
from featurekit.extractors import TextureExtractor
from featurekit.extractors._measures.gabor import ANGLES, FREQUENCIES, gabor_features
from featurekit.extractors._measures.haralick import DISTANCES, PROPERTIES, glcm_features
from featurekit.preprocessing import LungSegmenter, lung_mask


@pytest.fixture(scope="module")
def slices():
    return list(make_phantoms(1, 1).images)[:2]


def test_cooccurrence_of_stripes_ignores_the_black_around_them():
    stripes = np.pad(np.tile(np.uint8([8, 32]), (8, 4)), 3)  # Levels 1 and 4.
    found = dict(zip(PROPERTIES, glcm_features(stripes), strict=True))
    np.testing.assert_allclose(found["contrast"][0], [9, 9, 0, 9])
    assert found["contrast"][1, 0] == 0
    assert found["correlation"][0, 0] == pytest.approx(-1)
    assert found["mean"][0, 0] == pytest.approx(2.5)
    assert found["entropy"][0, 0] == pytest.approx(np.log(2))


@pytest.mark.parametrize("seed", range(12))
def test_cooccurrence_is_that_of_scikit_image(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, [6, 60][seed % 2], 2)
    pixels = rng.integers(0, [2, 9, 256][seed % 3], shape, dtype=np.uint8)
    counts = graycomatrix((pixels // 8 + 1) * (pixels > 0), DISTANCES, ANGLES, 33, symmetric=True)
    expected = [graycoprops(counts[1:, 1:], name) for name in PROPERTIES]
    np.testing.assert_allclose(glcm_features(pixels), expected, atol=1e-10)


@pytest.mark.parametrize(("frequency", "angle"), [(0, 0), (0, 3), (1, 3), (2, 1), (3, 2)])
def test_gabor_responses_are_those_of_scikit_image(frequency, angle):
    pixels = np.random.default_rng(0).integers(1, 256, (256, 20), dtype=np.uint8)
    pixels[100:150, :9] = 0
    inside = pixels > 0
    centred = (pixels - pixels[inside].mean()) * inside
    response = np.hypot(*gabor(centred, FREQUENCIES[frequency], ANGLES[angle], mode="constant"))
    expected = response[inside].mean(), response[inside].std()
    np.testing.assert_allclose(gabor_features(pixels)[:, frequency, angle], expected, rtol=1e-4)


def test_a_picture_gives_the_very_same_features_each_time(slices):
    features = TextureExtractor().transform([slices[0]] * 12)
    assert len(np.unique(features, axis=0)) == 1


def test_whole_and_segmented_slices_give_the_same_lungs(slices):
    segmented = LungSegmenter(roi="mask").transform(slices)
    np.testing.assert_allclose(
        TextureExtractor().transform(segmented), TextureExtractor().transform(slices), rtol=1e-5
    )
    everything = TextureExtractor("all")
    assert not np.allclose(everything.transform(segmented), everything.transform(slices))


def test_only_pixels_in_the_mask_count():
    first, second = np.random.default_rng(0).integers(0, 256, (2, 256, 256), dtype=np.uint8)
    mask = np.zeros_like(first)
    mask[50:120, 30:200] = 1
    images = [first, np.where(mask, first, second), second]
    features = TextureExtractor().transform([ArraySlice(x, ArraySlice(mask)) for x in images])
    np.testing.assert_array_equal(features[0], features[1])
    assert not np.allclose(features[0], features[2])


@pytest.mark.slow
def test_the_cache_tells_masks_and_regions_apart(slices, tmp_path, monkeypatch):
    half = lung_mask(slices[0]).astype(np.uint8)
    half[:, : half.shape[1] // 2] = 0
    images = [slices[0], ArraySlice(slices[0], ArraySlice(half))]
    expected = {region: TextureExtractor(region).transform(images) for region in ("lungs", "all")}
    assert not np.allclose(*expected["lungs"])
    for _ in ("cold", "warm"):
        for region, features in expected.items():
            cached = TextureExtractor(region, memory=tmp_path).transform(images)
            np.testing.assert_array_equal(cached, features)
        monkeypatch.setattr(TextureExtractor, "_compute", None)


@pytest.mark.filterwarnings("error")
def test_features_are_finite_with_no_lungs_and_no_texture():
    dot = np.zeros((256, 256), np.uint8)
    dot[9, 9] = 200
    flat = [np.full(shape, v, np.uint8) for v in (0, 255) for shape in ((64, 64), (1, 1), (1, 900))]
    features = TextureExtractor().transform([dot, ArraySlice(dot, ArraySlice(dot * 0)), *flat])
    assert features.shape == (8, 128)
    assert np.isfinite(features).all()


def test_bad_input_is_refused(slices):
    with pytest.raises(ValueError, match="'lung'"):
        TextureExtractor("lung").transform(slices)
    with pytest.raises(ValueError, match=r"mask of shape \(4, 4\)"):
        TextureExtractor().transform([ArraySlice(slices[0], ArraySlice(np.ones((4, 4), np.uint8)))])
