"""Balancing classes with warped copies."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import cv2
import numpy as np
from sklearn.base import BaseEstimator

from featurekit._core.checks import check_choice, check_count, check_range
from featurekit._core.images import DerivedSlice, Images, Slice
from featurekit.datasets import as_images


@dataclass(eq=False, repr=False)
class Augmenter(BaseEstimator):
    """Fill each class up with rotated, flipped, scaled and zoomed copies of its slices.

    Use it on training rows only: a copy on the other side of a split is a leak. A copy depends on
    its source's pixels, its number and the seed alone, so folds share cached features.

    Parameters
    ----------
    n_per_class : int or None
        The count to reach; None is that of the largest class. A class that has more keeps them.
    rotation : float
        The largest turn either way, in degrees.
    flips : bool
        Flip each axis in half of the copies.
    scale, zoom : float
        The largest relative stretch of each axis alone, and of both together.
    random_state : int or None
        The seed.

    Attributes
    ----------
    sample_indices_ : ndarray of int
        The source row of each row returned: ``groups[sample_indices_]`` are the new groups.

    Examples
    --------
    >>> augmenter = Augmenter()
    >>> images, labels = augmenter.fit_resample(np.ones((3, 8, 8), np.uint8), ["a", "a", "b"])
    >>> labels.tolist(), augmenter.sample_indices_.tolist()
    (['a', 'a', 'b', 'b'], [0, 1, 2, 2])
    """

    n_per_class: int | None = None
    _: KW_ONLY
    rotation: float = 20
    flips: bool = True
    scale: float = 0.1
    zoom: float = 0.1
    random_state: int | None = 0

    def fit_resample(self, X: Any, y: Any) -> tuple[Images, np.ndarray]:
        """Add copies of the slices to each class.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices.
        y : array-like of shape (n,)
            The class of each image.

        Returns
        -------
        images : Images
            The originals in their order, and then the copies. A copy is computed when it is used.
        labels : ndarray
            The class of each of those images.
        """
        self._check()
        images, labels = as_images(X), np.asarray(y)
        if labels.shape != images.shape:
            raise ValueError(
                f"y has shape {labels.shape} for {len(images)} images: give one label for each"
            )
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        rng = np.random.default_rng(self.random_state)
        seed = int(rng.integers(2**32))
        slices, sources = list(images.slices), list(range(len(images)))
        for kind, count in enumerate(counts):
            rows = rng.permutation(np.flatnonzero(classes == kind))
            missing = (self.n_per_class or counts.max()) - count
            for number, start in enumerate(range(0, missing, count)):
                chosen = rows[: missing - start]
                warp = _Warp(self.rotation, self.flips, self.scale, self.zoom, (seed, number))
                for row, copy in zip(chosen, images[chosen].map(warp).slices, strict=True):
                    if images.slices[row].mask is not None:
                        copy.mask = DerivedSlice(images.slices[row], replace(warp, of_mask=True))
                    slices.append(copy)
                    sources.append(row)
        self.sample_indices_ = np.array(sources)
        return Images(slices), labels[self.sample_indices_]

    def _check(self) -> None:
        if self.n_per_class is not None:
            check_count("n_per_class", self.n_per_class)
        if self.random_state is not None:
            check_count("random_state", self.random_state, 0)
        check_range("rotation", self.rotation, 0, 180)
        check_choice("flips", self.flips, (True, False))
        check_range("scale", self.scale, 0, 0.9)
        check_range("zoom", self.zoom, 0, 0.9)


@dataclass(frozen=True)
class _Warp:
    """One random affine map about the centre, applied to a slice or to its mask."""

    rotation: float
    flips: bool
    scale: float
    zoom: float
    seed: tuple[int, int]
    of_mask: bool = False

    def __call__(self, item: Slice) -> np.ndarray:
        rng = np.random.default_rng([*self.seed, int(item.digest, 16)])
        angle = np.radians(rng.uniform(-1, 1) * self.rotation)
        stretch = (1 + rng.uniform(-1, 1, 2) * self.scale) * (1 + rng.uniform(-1, 1) * self.zoom)
        if self.flips:
            stretch *= rng.choice([-1, 1], 2)
        cos, sin = np.cos(angle), np.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * stretch
        pixels = item.mask.load() if self.of_mask and item.mask else item.load()
        centre = (np.array(pixels.shape[::-1]) - 1) / 2
        return cv2.warpAffine(
            pixels,
            np.column_stack([linear, centre - linear @ centre]),
            pixels.shape[::-1],
            flags=cv2.INTER_NEAREST if self.of_mask else cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
