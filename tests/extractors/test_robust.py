from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import FunctionTransformer

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.extractors import RadiomicsExtractor, RobustFeatures, TextureExtractor
from featurekit.extractors._perturbations import COPIES, grown, moved, perturbed, shrunk, thickened
from tests.told import logged


def ball(radius, hu, has_mask=True, depth=15):
    offsets = np.moveaxis(np.indices((depth, 31, 31)), 0, -1) - (depth // 2, 15, 15)
    mask = np.linalg.norm(offsets * (2, 1, 1), axis=-1) <= radius
    scan = Volume.from_spacing(np.where(mask, hu, -850), (2, 1, 1))
    return Patch.around(scan, mask=mask if has_mask else None)


@pytest.fixture(scope="module")
def lesions():
    return Images(ArrayLesion(ball(4 + at, 600 - 150 * at)) for at in range(8))


def core_noise_and_one(images):
    arrays = [lesion.patch().volume.array for lesion in images.slices]
    return np.array([[a[7, 15, 15], a[0, :3, :3].std(), 1] for a in arrays])


def test_what_belongs_to_the_lesion_is_kept_and_noise_and_constants_are_not(lesions):
    robust = RobustFeatures(FunctionTransformer(core_noise_and_one)).fit(lesions)
    assert robust.icc_[0] > 0.95 and robust.icc_[1] < 0.2 and np.isnan(robust.icc_[2])
    assert robust.transform(lesions[:2]).tolist() == [[600], [450]]
    assert robust.get_feature_names_out().tolist() == ["functiontransformer_0"]


def test_the_best_is_kept_if_none_passes(lesions, caplog):
    robust = RobustFeatures(FunctionTransformer(core_noise_and_one), min_icc=1).fit(lesions)
    assert robust.support_.tolist() == [True, False, False]
    assert logged(caplog) == ["no_robust_feature"]


def test_a_move_takes_scan_and_mask_together():
    patch = ball(6, 0)
    shifted = moved(patch, np.array([1, -1, 2]), 0)
    np.testing.assert_array_equal(shifted.mask, np.roll(patch.mask, (1, -1, 2), (0, 1, 2)))
    np.testing.assert_array_equal(shifted.volume.array == 0, shifted.mask)
    turned = moved(Patch.around(shifted.volume, patch.centre, shifted.mask), np.zeros(3), -90)
    np.testing.assert_array_equal(turned.mask, np.rot90(shifted.mask, axes=(1, 2)))


def test_masks_grow_and_shrink_by_a_pixel_but_never_vanish_and_slices_thicken():
    patch = ball(6, 150)
    assert [each.mask[7, 15].sum() for each in (shrunk(patch), patch, grown(patch))] == [11, 13, 15]
    assert shrunk(ball(0.5, 0)).mask.sum() == 1
    assert thickened(ball(0.5, 150)).volume.array[5:10, 15, 15].tolist() == [
        -850,
        -600,
        -350,
        -600,
        -850,
    ]


def test_copies_differ_from_each_other_and_by_seed(lesions):
    copies = [perturbed(lesions.slices[0], name, seed) for name in COPIES for seed in (0, 1)]
    assert len({c.digest for c in copies}) == len({c.patch().digest() for c in copies}) == 8


@pytest.mark.slow
def test_another_fold_finds_every_copy_in_the_cache(lesions, tmp_path, monkeypatch):
    expected = RobustFeatures(RadiomicsExtractor()).fit(lesions[[5, 1, 3]]).icc_
    RobustFeatures(RadiomicsExtractor(memory=tmp_path)).fit(lesions[:6])
    monkeypatch.setattr(RadiomicsExtractor, "_compute", None)
    found = RobustFeatures(RadiomicsExtractor(memory=tmp_path)).fit(lesions[[5, 1, 3]]).icc_
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_an_extractor_of_pictures_on_points_in_single_slices():
    lesions = Images(ArrayLesion(ball(4 + 2 * at, 0, False, 1)) for at in range(5))
    robust = RobustFeatures(TextureExtractor())
    kept, whole = robust.fit_transform(lesions), TextureExtractor().transform(lesions)
    assert 1 < kept.shape[1] < whole.shape[1]
    np.testing.assert_array_equal(kept, whole[:, robust.icc_ >= 0.8])


def test_an_extractor_that_learns_gets_the_labels_and_groups_and_no_copy(lesions):
    class Learner(TransformerMixin, BaseEstimator):
        __metadata_request__fit: ClassVar = {"groups": True}

        def fit(self, X, y, groups=None):
            self.seen_ = X.digests, list(y), list(groups)
            return self

        def transform(self, X):
            return core_noise_and_one(X)

    robust = RobustFeatures(Learner()).fit(lesions[:3], [0, 1, 0], groups=[7, 8, 9])
    digests, *rest = robust.extractor_.seen_
    assert list(digests) == list(lesions[:3].digests) and rest == [[0, 1, 0], [7, 8, 9]]


def test_slices_and_bad_limits_are_refused(lesions):
    with pytest.raises(ValueError, match="load_lesions"):
        RobustFeatures(TextureExtractor()).fit(np.zeros((3, 32, 32), np.uint8))
    with pytest.raises(ValueError, match="min_icc"):
        RobustFeatures(TextureExtractor(), 80).fit(lesions)
