import pickle

import numpy as np
import pytest
from scipy import ndimage
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from featurekit._core.images import ArraySlice, Images
from featurekit.datasets import as_images, make_phantoms
from featurekit.preprocessing import Augmenter, Denoiser, Enhancer, LungSegmenter, NoduleExtractor


@pytest.fixture(scope="module")
def data():
    return make_phantoms(6, 1)


def test_enhancer_against_arithmetic():
    # The negative is 245 245 215 245 236, and its block means are 245 235 235 232 239.
    row = np.array([[10, 10, 40, 10, 19]], np.uint8)
    for offset, last in ((5, 255), (2, 0)):
        enhanced = Enhancer(block_size=3, offset=offset).transform([row])[0]
        assert enhanced.tolist() == [[255, 255, 0, 255, last]]
    assert Enhancer(adaptive_threshold=False).transform([row])[0].tolist() == (255 - row).tolist()


@pytest.mark.parametrize(
    ("vessel_filter", "kept"),
    [(None, {150, 160, 170, 180}), ("largest", {170, 180}), ("opening", {150, 170})],
)
def test_vessel_filters(vessel_filter, kept):
    image, lungs = np.full((512, 512), 139, np.uint8), np.zeros((512, 512), np.uint8)
    lungs[:400] = 1
    image[10:40, 10:40], image[60:62, :300], image[80:89, :9], image[99, :9] = 150, 160, 170, 180
    image[420:] = 250
    nodules = NoduleExtractor(vessel_filter).transform([ArraySlice(image, ArraySlice(lungs))])[0]
    assert set(np.unique(nodules)) == {0} | kept


@pytest.mark.parametrize(
    "before", ["passthrough", LungSegmenter(), LungSegmenter(method="nine_step")], ids=str
)
def test_nodules_are_found_without_the_chest_wall(data, before):
    pipeline = make_pipeline(before, NoduleExtractor("opening")).set_output(transform="pandas")
    found = pipeline.fit_transform(data.images)
    truth = data.nodules[0] > 0
    assert np.sum((found[0] > 0) ^ truth) < 0.3 * truth.sum()
    assert not found[2].any()


def test_nodules_follow_a_crop_and_a_resize(data):
    found = make_pipeline(LungSegmenter("crop", size=200), NoduleExtractor("opening"))
    benign, _, normal = found.fit_transform(data.images[:3])
    assert benign.shape == (200, 200) and benign.any() and not normal.any()


@pytest.mark.parametrize("step", [Enhancer(), NoduleExtractor("largest")], ids=str)
def test_clone_pickle_and_row_order(data, step):
    shown = pickle.loads(pickle.dumps(clone(step).fit(data.images).transform(data.images[:3])))
    assert shown.digests == step.transform(list(data.images[:3])[::-1]).digests[::-1]


def test_augmenter_balances_and_tells_each_source():
    images = [np.full((8, 12), 10 * row, np.uint8) for row in range(9)]
    labels = np.array([7] * 6 + [3] * 2 + [5])
    for target, expected in ((None, [6, 6, 6]), (4, [4, 4, 6]), (11, [11, 11, 11])):
        augmenter = Augmenter(target)
        copies, new_labels = augmenter.fit_resample(images, labels)
        sources = augmenter.sample_indices_
        assert np.unique(new_labels, return_counts=True)[1].tolist() == expected
        assert sources[:9].tolist() == list(range(9))
        np.testing.assert_array_equal(list(copies), np.array(images)[sources])
        np.testing.assert_array_equal(new_labels, labels[sources])
        assert np.ptp(np.bincount(sources)[labels == 7]) <= 1


def test_copies_differ_and_depend_on_the_seed_but_not_the_fold(data):
    def copies(rows, seed=0):
        images = list(data.images[rows])
        augmenter = Augmenter(3 * len(rows), random_state=seed)
        return set(augmenter.fit_resample(images, [0] * len(rows))[0].digests[len(rows) :])

    assert len(copies([0, 1, 2])) == 6
    assert copies([2, 1]) < copies([0, 1, 2])
    assert not copies([0, 1], seed=1) & copies([0, 1])


def test_flips_alone_give_the_four_mirror_images(data):
    image = data.images[0]
    copies, _ = Augmenter(30, rotation=0, scale=0, zoom=0).fit_resample([image], [0])
    mirrors = as_images([image, image[::-1], image[:, ::-1], image[::-1, ::-1]])
    assert set(copies.digests) == set(mirrors.digests)


def test_rotation_and_zoom_keep_to_their_limits():
    dot = np.zeros((201, 201), np.uint8)
    dot[99:102, 179:182] = 255
    copies, _ = Augmenter(60, rotation=30, flips=False, scale=0, zoom=0.2).fit_resample([dot], [0])
    places = np.array([(np.argwhere(copy).mean(axis=0) - 100) @ (1j, 1) for copy in copies])
    assert 25 < np.abs(np.angle(places, deg=True)).max() < 31
    assert 0.17 < np.abs(np.abs(places) / 80 - 1).max() < 0.21


def test_the_users_mask_moves_with_its_copy(data):
    lungs = data.masks[0]
    copies, _ = Augmenter(5).fit_resample(Images([ArraySlice(lungs // 2, ArraySlice(lungs))]), [0])
    for item in pickle.loads(pickle.dumps(copies)).slices:
        assert np.mean((item.load() > 63) != (item.mask.load() > 0)) < 0.002


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: Enhancer(block_size=4).fit(X), "odd, not 4"),
        (lambda X: NoduleExtractor("frangi").fit(X), "not 'frangi'"),
        (lambda X: Augmenter(0).fit_resample(X, [0] * 6), "n_per_class"),
        (lambda X: Augmenter().fit_resample(X, [0]), "6 images"),
    ],
)
def test_bad_input_is_named(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(data.images)


@pytest.mark.slow
def test_searching_the_whole_region_keeps_masses_on_the_wall():
    phantoms = make_phantoms(18, 1)
    rows = phantoms.labels == "malignant"
    shown, masses = LungSegmenter().transform(phantoms.images[rows]), phantoms.nodules[rows]
    least = {
        within: min(
            (kept[mass > 0] > 0).mean()
            for kept, mass in zip(
                NoduleExtractor("opening", within=within).transform(shown), masses, strict=True
            )
        )
        for within in ("lungs", "all")
    }
    assert least["lungs"] < 0.3 < 0.7 < least["all"]


@pytest.mark.parametrize("radius", [1, 3])
def test_the_denoiser_equals_scipys_median(radius):
    noise = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    expected = ndimage.median_filter(noise, 2 * radius + 1, mode="nearest")
    assert (Denoiser(radius).transform([noise])[0] == expected).all()
