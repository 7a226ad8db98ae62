"""Noticing slices and lesions that a model was not trained for."""

from typing import Any, NamedTuple, Self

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
from featurekit.preprocessing import find_lungs, measure

NO_LUNGS = "no lungs found"
UNLIKE = "not like the training slices"
WINDOW = "unfamiliar grey levels: another window, or not CT"


class _Trait(NamedTuple):
    """A measure on a scale of 0 to 1, with the least ``room`` left beyond its usual range.

    A lesion's is told in ``unit``, as ``zero + span × value``. A slice's has a ``cause``, and
    ``extremes`` say which way it is odd.
    """

    room: float
    subject: str
    extremes: tuple[str, str]
    cause: str = ""
    unit: str = "HU"
    zero: float = -1000
    span: float = 1400


_DARKER, _LOWEST = ("darker", "brighter"), ("lowest", "highest")
_SLICE_TRAITS = (
    _Trait(0.05, "the lungs are", _DARKER, WINDOW),
    _Trait(0.05, "the body is", _DARKER, WINDOW),
    _Trait(0.05, "the contrast is", ("lower", "higher"), WINDOW),
    _Trait(0.05, "mid-tones are", ("rarer", "commoner"), WINDOW),
    _Trait(0.05, "the surround is", _DARKER, UNLIKE),
    _Trait(0.03, "the texture is", ("smoother", "rougher"), UNLIKE),
)
_LESION_TRAITS = (
    _Trait(0.05, "the diameter", ("smallest", "largest"), unit="mm", zero=0, span=100),
    _Trait(0.05, "the darkest part of the crop", _LOWEST),
    _Trait(0.05, "the densest part of the crop", _LOWEST),
    _Trait(0.05, "the centre", _LOWEST),
    _Trait(0.02, "the noise", _LOWEST, zero=0),
)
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
    lowest_, highest_ : ndarray of shape (traits,)
        Its extremes in training. A model from an older file has none, and took a lesion's diameter
        from `estimate_diameter`.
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
        """Learn the usual range of each trait, from all lesions or at most 2,000 slices."""
        images = as_images(X)
        self.unit_ = unit_of(images)
        most = _MOST_FITTED if self.unit_ == "slice" else None
        found, traits = _measure(
            images[np.sort(np.random.default_rng(0).permutation(len(images))[:most])]
        )
        self.lowest_, self.highest_ = traits.min(axis=0), traits.max(axis=0)
        self.expects_lungs_ = bool(found.mean() >= 0.5)
        low, high = np.quantile(traits[found] if self.expects_lungs_ else traits, [0.01, 0.99], 0)
        room = np.maximum([trait.room for trait in self._traits()], (high - low) / 4)
        self.low_, self.high_ = low - room, high + room
        return self

    def flags(self, X: Any) -> list[str]:
        """For each image, what is unusual about it and which way, or ``""``."""
        check_is_fitted(self)
        images, unit = as_images(X), getattr(self, "unit_", "slice")
        if unit_of(images) != unit:
            raise ValueError(f"this model was trained on {unit}s, and these are not")
        found, traits = _measure(images, by_outline=hasattr(self, "highest_"))
        are_odd = (traits < self.low_) | (traits > self.high_)
        reason = self._of_lesion if unit == "lesion" else self._of_slice
        return [
            NO_LUNGS
            if self.expects_lungs_ and not has_lungs
            else " | ".join(reason(at, values[at]) for at in self._told(np.flatnonzero(is_odd)))
            for has_lungs, values, is_odd in zip(found, traits, are_odd, strict=True)
        ]

    def _traits(self) -> tuple[_Trait, ...]:
        return _LESION_TRAITS if getattr(self, "unit_", "slice") == "lesion" else _SLICE_TRAITS

    def _told(self, odd: np.ndarray) -> list[int]:
        """All of a lesion's odd traits. Of a slice's, the one that suggests most."""
        if self._traits() is _LESION_TRAITS:
            return odd.tolist()
        return sorted(odd, key=lambda at: _SLICE_TRAITS[at].cause != UNLIKE)[:1]

    def _of_slice(self, at: int, value: float) -> str:
        trait = _SLICE_TRAITS[at]
        way = trait.extremes[int(value > self.high_[at])]
        return f"{trait.cause} ({trait.subject} {way} than in training)"

    def _of_lesion(self, at: int, value: float) -> str:
        trait, low, high = _LESION_TRAITS[at], self.low_[at], self.high_[at]
        is_high = bool(value > high)
        extreme = getattr(self, "highest_" if is_high else "lowest_", np.full(at + 1, np.nan))[at]
        said = f"{trait.subject} is {trait.zero + trait.span * value:.0f} {trait.unit}"
        if value > extreme if is_high else value < extreme:
            known = f"the {trait.extremes[is_high]} in training was"
        else:  # The percentile, as it was before the room was added.
            room = max(trait.room, (high - low) / 6)
            known = f"99% in training were at {'most' if is_high else 'least'}"
            extreme = high - room if is_high else low + room
        return f"{said}; {known} {trait.zero + trait.span * extreme:.0f}"


def _measure(images: Images, by_outline: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Whether each slice has lungs (n,), and its traits (n, traits)."""
    if unit_of(images) == "lesion":
        lesions = progress(as_lesions(images, "NoveltyCheck"), "Checking lesions")
        return np.ones(len(images), bool), np.array(
            [_lesion_traits(each, by_outline) for each in lesions]
        )
    found, traits = zip(*map(_slice_traits, progress(images, "Checking slices")), strict=True)
    return np.array(found), np.array(traits)


def _lesion_traits(lesion: BaseLesion, by_outline: bool) -> list[Any]:
    grey = lesion.load().astype(np.float32) / 255
    core = slice(len(grey) * 15 // 32, len(grey) * 17 // 32 + 1)
    return [
        (measure(lesion).diameter_mm if by_outline else estimate_diameter(lesion.patch())) / 100,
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
