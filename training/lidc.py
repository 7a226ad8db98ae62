"""The model lidc: the default one, taught on copies of each lesion that are harder to judge."""

from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from featurekit import make_model
from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.lesions import BaseLesion, DerivedLesion, as_lesions
from featurekit._core.patches import Patch
from featurekit.classifiers import KernelSVM
from featurekit.datasets import Dataset
from featurekit.preprocessing import StretchedCopies, shipped_outliner

NOTICE = (
    "The model lidc predicts how suspicious radiologists would rate a nodule, not its pathology. "
    "It is no diagnosis."
)
_CALCIFIED_SHARE = 0.2


def lidc_pipeline(data: Dataset, memory: Memory) -> Pipeline:
    """With three times the rows, C is a third."""
    svm = KernelSVM("linear", C=1 / 3, class_weight="balanced", standardise=False)
    return make_model(data, classifier=svm, memory=memory)


class HardCopies(BaseEstimator):
    """Add a stretched and a noisy copy of each lesion, and a calcified one of some.

    Radiologists rate a nodule of solid calcium as benign, whatever its size. Few of LIDC's are
    large, so without these copies a large one would pass for malignant.
    """

    def fit_resample(self, X: Any, y: Any) -> tuple[Images, np.ndarray]:
        both, labels = StretchedCopies().fit_resample(X, y)
        lesions = as_lesions(both, "HardCopies")[: len(y)]
        noisy = [noisy_copy(lesion) for lesion in lesions]
        chosen = [
            at for at, lesion in enumerate(lesions) if _seed(lesion) % 100 < 100 * _CALCIFIED_SHARE
        ]
        calcified = [_copy(lesions[at], _calcified) for at in chosen]
        self.sample_indices_ = np.r_[np.tile(np.arange(len(y)), 3), chosen].astype(int)
        labels = np.concatenate([labels, y, np.full(len(chosen), "benign")])
        return Images([*both.slices, *noisy, *calcified]), labels


def noisy_copy(lesion: BaseLesion) -> DerivedLesion:
    """A single slice, as a scan at a low dose would show it."""
    return _copy(lesion, _noisy)


def _seed(lesion: BaseLesion) -> int:
    """A lesion has the same copies in every fold, so their features are computed once."""
    return int(lesion.digest[:8], 16)


def _copy(lesion: BaseLesion, change: Any) -> DerivedLesion:
    return DerivedLesion(lesion, partial(change, seed=_seed(lesion)), change.__name__)


def _with_plane(patch: Patch, plane: np.ndarray) -> Patch:
    return replace(patch, volume=replace(patch.volume, array=plane[None].astype(np.float32)))


def _noisy(patch: Patch, seed: int) -> Patch:
    """As at a low dose, and half of the time with a sharp kernel."""
    rng, plane = np.random.default_rng(seed), patch.volume.array[0].astype(np.float32)
    plane += rng.uniform(0.3, 1.2) * rng.integers(2) * (plane - cv2.GaussianBlur(plane, (0, 0), 1))
    noise = cv2.GaussianBlur(rng.standard_normal(plane.shape), (0, 0), rng.uniform(0.1, 0.8))
    return _with_plane(patch, plane + rng.uniform(40, 150) * noise / noise.std())


def _calcified(patch: Patch, seed: int) -> Patch:
    rng, plane = np.random.default_rng(seed), patch.volume.array[0].astype(np.float32)
    inside = shipped_outliner()(patch).mask[0]
    share = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), rng.uniform(0.4, 0.9))
    calcium = rng.uniform(300, 1200) + rng.uniform(5, 40) * rng.standard_normal(plane.shape)
    return _with_plane(patch, plane + share * (calcium - plane))
