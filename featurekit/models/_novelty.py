"""Noticing slices and lesions that a model was not trained for."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.diameter import estimate_diameter
from featurekit._core.images import Images
from featurekit._core.lesions import BaseLesion, as_lesions, unit_of
from featurekit._core.messages import Message
from featurekit._core.parallel import in_parallel
from featurekit._core.pixels import resize
from featurekit._core.progress import progress
from featurekit._core.shipped import OUTLINER
from featurekit.datasets import as_images
from featurekit.models._flags import NO_LUNGS, Flags, flag, in_words
from featurekit.preprocessing import find_lungs, measure

_WINDOW = "unfamiliar grey levels: another window, or not CT"
_UNLIKE = "not like the training slices"


@dataclass(frozen=True)
class _Trait:
    """Something that is measured of an image, on a scale of about 0 to 1."""

    subject: str
    #: The words for a value that is too low, and too high.
    extremes: tuple[str, str]
    #: The least margin that is left beyond its usual range.
    room: float = 0.05
    #: For a slice: whether an odd value suggests another window, and not another kind of image.
    shows_window: bool = False
    #: For a lesion: a value is told as ``zero + span × value``, in ``unit``.
    unit: str = "HU"
    zero: float = -1000
    span: float = 1400


_DARKER, _LOWEST = ("darker", "brighter"), ("lowest", "highest")
_SLICE_TRAITS = (
    _Trait("the lungs are", _DARKER, shows_window=True),
    _Trait("the body is", _DARKER, shows_window=True),
    _Trait("the contrast is", ("lower", "higher"), shows_window=True),
    _Trait("mid-tones are", ("rarer", "commoner"), shows_window=True),
    _Trait("the surround is", _DARKER),
    _Trait("the texture is", ("smoother", "rougher"), room=0.03),
)
_LESION_TRAITS = (
    _Trait("the diameter in the image", ("smallest", "largest"), unit="mm", zero=0, span=100),
    _Trait("the darkest part of the crop", _LOWEST),
    _Trait("the densest part of the crop", _LOWEST),
    _Trait("the centre", _LOWEST),
    _Trait("the noise", _LOWEST, room=0.02, zero=0),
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
    outliner_ : str
        The name of the weights that outline a lesion, for its diameter.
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
        """Learn the usual range of each trait, from all lesions or at most 2,000 slices.

        Parameters
        ----------
        X : images
            The training slices or lesions.
        y : None
            Ignored.

        Returns
        -------
        NoveltyCheck
            This check, fitted.
        """
        images = as_images(X)
        self.unit_ = unit_of(images)
        if self.unit_ == "slice":
            sample = np.random.default_rng(0).permutation(len(images))[:_MOST_FITTED]
            images = images[np.sort(sample)]
        self.outliner_ = OUTLINER
        has_lungs, traits = _measure(images, self.outliner_)
        self.lowest_, self.highest_ = traits.min(axis=0), traits.max(axis=0)
        self.expects_lungs_ = bool(has_lungs.mean() >= 0.5)
        usual = traits[has_lungs] if self.expects_lungs_ else traits
        low, high = np.quantile(usual, [0.01, 0.99], axis=0)
        least_room = [t.room for t in (_SLICE_TRAITS if self.unit_ == "slice" else _LESION_TRAITS)]
        room = np.maximum(least_room, (high - low) / 4)
        self.low_, self.high_ = low - room, high + room
        return self

    def messages(self, X: Any) -> Flags:
        """Find what is unusual about each image.

        Parameters
        ----------
        X : images
            Slices or lesions, whichever the check was fitted on.

        Returns
        -------
        list of list of Message
            For each image, a message on each unusual thing.
        """
        check_is_fitted(self)
        images, unit = as_images(X), getattr(self, "unit_", "slice")
        if unit_of(images) != unit:
            raise ValueError(f"this model was trained on {unit}s, and these are not")
        has_lungs, traits = _measure(images, self.outliner_ if hasattr(self, "highest_") else None)
        flags: Flags = []
        for shows_lungs, values in zip(has_lungs, traits, strict=True):
            odd = np.flatnonzero((values < self.low_) | (values > self.high_)).tolist()
            if self.expects_lungs_ and not shows_lungs:
                flags.append([flag(NO_LUNGS, "no lungs found")])
            elif unit == "lesion":
                flags.append([self._of_lesion(place, values[place]) for place in odd])
            else:  # One trait is told, and another kind of image says more than another window.
                odd.sort(key=lambda place: _SLICE_TRAITS[place].shows_window)
                flags.append([self._of_slice(place, values[place]) for place in odd[:1]])
        return flags

    def flags(self, X: Any) -> list[str]:
        """Say in words what is unusual about each image.

        Parameters
        ----------
        X : images
            Slices or lesions, whichever the check was fitted on.

        Returns
        -------
        list of str
            Each image's `messages` as one text, which is empty if there are none.
        """
        return list(map(in_words, self.messages(X)))

    def _of_slice(self, place: int, value: float) -> Message:
        trait = _SLICE_TRAITS[place]
        direction = trait.extremes[int(value > self.high_[place])]
        detail = f"({trait.subject} {direction} than in training)"
        if trait.shows_window:
            return flag("other_window", f"{_WINDOW} {detail}")
        return flag("unlike_training", f"{_UNLIKE} {detail}")

    def _of_lesion(self, place: int, value: float) -> Message:
        trait, low, high = _LESION_TRAITS[place], self.low_[place], self.high_[place]
        is_high = bool(value > high)
        extreme = np.nan  # An older model does not know it.
        if hasattr(self, "highest_"):
            extreme = (self.highest_ if is_high else self.lowest_)[place]
        is_beyond_all = value > extreme if is_high else value < extreme
        if is_beyond_all:
            known, bound = f"the {trait.extremes[is_high]} in training was", extreme
        else:  # The percentile, as it was before the room was added.
            room = max(trait.room, (high - low) / 6)
            known = f"99% in training were at {'most' if is_high else 'least'}"
            bound = high - room if is_high else low + room
        value, bound = (trait.zero + trait.span * each for each in (value, bound))
        text = f"{trait.subject} is {value:.0f} {trait.unit}; {known} {bound:.0f}"
        return flag("unlike_training", text)


def _measure(images: Images, outliner: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Whether each slice has lungs (n,), and its traits (n, traits)."""
    if unit_of(images) == "lesion":
        lesions = as_lesions(images, "NoveltyCheck")
        found = in_parallel(lambda lesion: _lesion_traits(lesion, outliner), lesions)
        traits = np.array(list(progress(found, "Checking lesions", total=len(lesions))))
        return np.ones(len(images), bool), traits
    measured = images.each(lambda item: _slice_traits(item.load()))
    has_lungs, values = zip(*progress(measured, "Checking slices", total=len(images)), strict=True)
    return np.array(has_lungs), np.array(values)


def _lesion_traits(lesion: BaseLesion, outliner: str | None) -> list[Any]:
    grey = lesion.load().astype(np.float32) / 255
    core = slice(len(grey) * 15 // 32, len(grey) * 17 // 32 + 1)
    diameter = (
        measure(lesion, outliner).diameter_mm if outliner else estimate_diameter(lesion.patch())
    )
    return [
        diameter / 100,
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
