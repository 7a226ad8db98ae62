"""Lazy sequences of grey images, which every image estimator takes and returns."""

from __future__ import annotations

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, overload

import joblib
import numpy as np


class Slice(ABC):
    """One 2-D uint8 image, read or computed only when its pixels are asked for.

    ``mask`` is the user's own region of interest (non-zero inside), where they gave one.
    """

    def __init__(self, mask: Slice | None = None) -> None:
        self.mask = mask
        self._digest: tuple[Hashable, str] | None = None
        self._derived: dict[str, Slice] = {}

    @abstractmethod
    def load(self) -> np.ndarray:
        """Return the pixels, (h, w) uint8, in an array that the caller may change."""

    def stamp(self) -> Hashable:
        """Return something cheap that changes whenever the pixels may have, such as an mtime."""
        return None

    def region(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """The mask as bool, or None without one. ``shape`` is that of the pixels."""
        inside = None if self.mask is None else self.mask.load() > 0
        if inside is not None and inside.shape != shape:
            raise ValueError(
                f"a mask of shape {inside.shape} does not fit its slice of shape {shape}: "
                "save each mask at the size of its slice"
            )
        return inside

    def with_mask(self, mask: Slice | None) -> Slice:
        """The same pixels with another mask."""
        other = copy.copy(self)
        other.mask, other._derived = mask, {}
        return other

    @property
    def digest(self) -> str:
        """A hash of the pixels: equal for exact duplicates, whatever their names or formats."""
        stamp = self.stamp()
        if self._digest is None or self._digest[0] != stamp:
            pixels = np.ascontiguousarray(self.load())
            digest = hashlib.sha256(repr(pixels.shape).encode())
            digest.update(pixels.data)
            self._digest = stamp, digest.hexdigest()[:32]
        return self._digest[1]


class ArraySlice(Slice):
    """A slice that is already in memory."""

    def __init__(self, pixels: np.ndarray, mask: Slice | None = None) -> None:
        super().__init__(mask)
        self._pixels = pixels

    def load(self) -> np.ndarray:
        return self._pixels.copy()


class DerivedSlice(Slice):
    """The result of ``operation(source)``, computed anew each time it is loaded."""

    def __init__(
        self, source: Slice, operation: Callable[[Slice], np.ndarray], mask: Slice | None = None
    ) -> None:
        super().__init__(mask)
        self.source = source
        self.operation = operation

    def load(self) -> np.ndarray:
        return self.operation(self.source)

    def stamp(self) -> Hashable:
        return self.source.stamp(), self.source.mask and self.source.mask.stamp()


class Images:
    """A lazy sequence of 2-D uint8 images, which may differ in size.

    An integer index gives pixels. A slice, a list of rows or a boolean mask gives another
    ``Images``, as scikit-learn's splitters need.

    >>> images = Images(ArraySlice(np.full((2, 2), v, np.uint8)) for v in (7, 8, 9))
    >>> images[[2, 0]][0].tolist()
    [[9, 9], [9, 9]]
    """

    def __init__(self, slices: Iterable[Slice]) -> None:
        self.slices = tuple(slices)

    def __len__(self) -> int:
        return len(self.slices)

    @property
    def shape(self) -> tuple[int]:
        """``(n,)``. With a shape, scikit-learn indexes this like an array and it stays lazy."""
        return (len(self),)

    @overload
    def __getitem__(self, key: int | np.integer) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: slice | list | tuple | range | np.ndarray) -> Images: ...
    def __getitem__(self, key: Any) -> np.ndarray | Images:
        if isinstance(key, int | np.integer):
            return self.slices[key].load()
        if isinstance(key, slice):
            return Images(self.slices[key])
        return Images(self.slices[row] for row in np.arange(len(self))[key])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (item.load() for item in self.slices)

    def __repr__(self) -> str:
        return f"<Images: {len(self)} slices>"

    @property
    def digests(self) -> list[str]:
        """One hash of the pixels for each image."""
        return [item.digest for item in self.slices]

    def map(self, operation: Callable[[Slice], np.ndarray], *, keep_mask: bool = False) -> Images:
        """Apply a picklable, deterministic ``operation`` to each slice, lazily.

        Equal operations on one slice share their result's digest, so a fold that finds its
        features in the cache does not preprocess again. ``keep_mask`` passes the user's masks on,
        for operations that move no pixel.
        """
        key = joblib.hash((operation, keep_mask))
        return Images(
            item._derived.setdefault(
                key, DerivedSlice(item, operation, item.mask if keep_mask else None)
            )
            for item in self.slices
        )
