"""Noticing slices that a model was not trained for."""

from typing import Any, Self

import cv2
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.diameter import estimate_diameter
from featurekit._core.images import Images
from featurekit._core.lesions import BaseLesion, as_lesions, unit_of
from featurekit._core.pixels import resize
from featurekit._core.progress import progress
from featurekit.datasets import as_images
from featurekit.preprocessing import find_lungs

NO_LUNGS = "no lungs found"
UNLIKE = "not like the training slices"
WINDOW = "unfamiliar grey levels: another window, or not CT"

#: Each trait, on a scale of 0 to 1: the least room left beyond its usual range, and what a value
#: outside that suggests.
_TRAITS = {
    "lung level": (0.05, WINDOW),
    "tissue level": (0.05, WINDOW),
    "contrast": (0.05, WINDOW),
    "mid-tones": (0.05, WINDOW),
    "bright surround": (0.05, UNLIKE),
    "roughness": (0.03, UNLIKE),
}
_UNLIKE_LESIONS = "not like the training lesions"
_SIZE = "larger or smaller than the training lesions"
_LESION_TRAITS = {
    "diameter": (0.05, _SIZE),
    "lung level": (0.05, _UNLIKE_LESIONS),
    "tissue level": (0.05, _UNLIKE_LESIONS),
    "core level": (0.05, _UNLIKE_LESIONS),
    "roughness": (0.02, _UNLIKE_LESIONS),
}
_MOST_FITTED = 2000


class NoveltyCheck(BaseEstimator):
    """Flag slices with no lungs, in another window, or otherwise unlike the training slices.

    Six traits of a slice's grey levels and texture are each compared with their range in training:
    the 1st to the 99th percentile, with room on both sides. So a model that was trained on several
    windows accepts them all. No flag is no promise that the model suits the slice. A lesion is
    judged by its diameter, its crop's densities and their roughness.

    Attributes
    ----------
    low_, high_ : ndarray of shape (traits,)
        The accepted range of each trait.
    expects_lungs_ : bool
        Whether most training slices showed lungs. If not, slices without any are not flagged.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> images = make_phantoms(9, 1).images
    >>> NoveltyCheck().fit(images[1:]).flags([images[0], np.zeros((64, 64), np.uint8)])
    ['', 'no lungs found']
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the usual range of each trait, from at most 2,000 of the slices."""
        images = as_images(X)
        rows = np.sort(np.random.default_rng(0).permutation(len(images))[:_MOST_FITTED])
        found, traits = _measure(images[rows])
        self.unit_ = unit_of(images)
        self.expects_lungs_ = bool(found.mean() >= 0.5)
        low, high = np.quantile(traits[found] if self.expects_lungs_ else traits, [0.01, 0.99], 0)
        room = np.maximum([least for least, _ in self._traits().values()], (high - low) / 4)
        self.low_, self.high_ = low - room, high + room
        return self

    def flags(self, X: Any) -> list[str]:
        """For each slice, a short reason to distrust a prediction, or ``""``."""
        check_is_fitted(self)
        images, unit = as_images(X), getattr(self, "unit_", "slice")
        if unit_of(images) != unit:
            raise ValueError(f"this model was trained on {unit}s, and these are not")
        found, traits = _measure(images)
        reasons = np.array([reason for _, reason in self._traits().values()])
        odd = [set(reasons[row]) for row in (traits < self.low_) | (traits > self.high_)]
        return [
            NO_LUNGS
            if self.expects_lungs_ and not has_lungs
            else next(
                (
                    reason
                    for reason in (UNLIKE, WINDOW, _SIZE, _UNLIKE_LESIONS)
                    if reason in suggested
                ),
                "",
            )
            for has_lungs, suggested in zip(found, odd, strict=True)
        ]

    def _traits(self) -> dict[str, tuple[float, str]]:
        return _LESION_TRAITS if getattr(self, "unit_", "slice") == "lesion" else _TRAITS


def _measure(images: Images) -> tuple[np.ndarray, np.ndarray]:
    """Whether each slice has lungs (n,), and its traits (n, traits)."""
    if unit_of(images) == "lesion":
        lesions = progress(as_lesions(images, "NoveltyCheck"), "Checking lesions")
        return np.ones(len(images), bool), np.array([_lesion_traits(each) for each in lesions])
    found, traits = zip(*map(_slice_traits, progress(images, "Checking slices")), strict=True)
    return np.array(found), np.array(traits)


def _lesion_traits(lesion: BaseLesion) -> list[Any]:
    grey = lesion.load().astype(np.float32) / 255
    core = slice(len(grey) * 15 // 32, len(grey) * 17 // 32 + 1)
    return [
        estimate_diameter(lesion.patch()) / 100,
        *np.quantile(grey, [0.02, 0.995]),
        np.median(grey[core, core]),
        np.abs(grey - cv2.blur(grey, (5, 5))).mean(),
    ]


def _slice_traits(pixels: np.ndarray) -> tuple[bool, list[Any]]:
    lungs, body = (mask > 0 for mask in find_lungs(pixels))
    grey = resize(pixels, lungs.shape).astype(np.float32) / 255
    if lungs.any() and (body & ~lungs).any():
        dark, bright = np.median(grey[lungs]), np.median(grey[body & ~lungs])
    else:
        dark, bright = np.quantile(grey, [0.25, 0.75])
    scaled = (grey - dark) / max(bright - dark, 0.05)
    return bool(lungs.any()), [
        dark,
        bright,
        bright - dark,
        np.mean(np.abs(scaled - 0.5) < 0.2),
        np.mean((scaled > 0.5) & ~body),
        np.abs(scaled - cv2.blur(scaled, (5, 5))).mean(),
    ]
