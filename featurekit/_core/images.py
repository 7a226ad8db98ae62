"""Lazy sequences of grey images, which every image estimator takes and returns."""

from __future__ import annotations

import copy
import hashlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar, overload

import joblib
import numpy as np

from featurekit._core.parallel import in_parallel
from featurekit._core.spool import keep, recall

Operation = Callable[["Slice"], np.ndarray]
Result = TypeVar("Result")


class KnowsDigests(ABC):
    """An `Operation` that may know the digest of a result without computing it."""

    @abstractmethod
    def digest(self, item: Slice) -> str:
        """The digest of the operation's result for a pinned slice."""


class Slice(ABC):
    """One 2-D uint8 image, read or computed only when its pixels are asked for.

    ``mask`` is the user's own region of interest (non-zero inside), where they gave one.
    """

    scan = ""  # For a lesion in memory, a neutral name for the volume that it was cut from.

    def __init__(self, mask: Slice | None = None) -> None:
        self.mask = mask
        self._digest: tuple[Hashable, str] | None = None
        self._derived: dict[str, Slice] = {}

    @abstractmethod
    def load(self) -> np.ndarray:
        """Return the pixels, (h, w) uint8, in an array that the caller may change."""

    def planes(self) -> list[np.ndarray]:
        """The picture and, for a lesion in a volume, those across it. ``digest`` covers all."""
        return [self.load()]

    @property
    def has_text(self) -> bool:
        """Whether its file is marked as having text burnt in, which may name the patient."""
        return False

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

    def derived(self, operation: Operation, key: str, keep_mask: bool) -> Slice:
        """This slice after ``operation``, for which ``key`` stands. See `Images.map`."""
        result = DerivedSlice(self, operation, self.mask if keep_mask else None)
        return self._derived.setdefault(key, result)

    @property
    def digest(self) -> str:
        """A hash of the pixels: equal for exact duplicates, whatever their names or formats."""
        stamp = self.stamp()
        if self._digest is None or self._digest[0] != stamp:
            self._digest = stamp, self._find_digest()
        return self._digest[1]

    def _find_digest(self) -> str:
        return digest_of(self.load())

    def pinned(self) -> Slice:
        """This slice and its mask, held to what they first give, be it pixels or a digest.

        A file can change at any time, so a cache takes its key and its pixels from a pinned slice.
        """
        return _PinnedSlice(self)

    def __str__(self) -> str:
        return "an image"


class ArraySlice(Slice):
    """A slice that is already in memory."""

    def __init__(self, pixels: np.ndarray, mask: Slice | None = None) -> None:
        super().__init__(mask)
        self._pixels = pixels

    def load(self) -> np.ndarray:
        return self._pixels.copy()

    def stamp(self) -> Hashable:
        return zlib.crc32(np.ascontiguousarray(self._pixels).data)  # The array is the user's.


class DerivedSlice(Slice):
    """The result of ``operation(source)``, which is kept until the source changes."""

    def __init__(self, source: Slice, operation: Operation, mask: Slice | None = None) -> None:
        super().__init__(mask)
        self.source = source
        self.operation = operation

    def load(self) -> np.ndarray:
        stamp, known = self.stamp(), self._digest
        pixels = recall(known[1]) if known and known[0] == stamp else None
        if pixels is None:
            pixels = self.operation(self.source.pinned())  # It may have a cache of its own.
            self._digest = stamp, keep_pixels(pixels)
        return pixels

    def _find_digest(self) -> str:
        if isinstance(self.operation, KnowsDigests):
            return self.operation.digest(self.source.pinned())
        return keep_pixels(self.operation(self.source.pinned()))

    @property
    def has_text(self) -> bool:
        return self.source.has_text

    def stamp(self) -> Hashable:
        return self.source.stamp(), self.source.mask and self.source.mask.stamp()

    def __str__(self) -> str:
        return str(self.source)


class _PinnedSlice(DerivedSlice):
    """Loading fails if the pixels are not those of the digest, here or on a worker."""

    def __init__(self, source: Slice) -> None:
        super().__init__(source, type(source).load, source.mask and source.mask.pinned())
        self._pin = ""

    def load(self) -> np.ndarray:
        pixels = recall(self._pin) if self._pin else None
        if pixels is not None:
            return pixels
        pixels = self.operation(self.source)
        digest = digest_of(pixels)
        if self._pin not in ("", digest):
            raise ValueError(f"{self} changed while it was in use: run again once it is at rest")
        self._pin = digest
        return pixels

    @property
    def digest(self) -> str:
        self._pin = self._pin or self.source.digest
        return self._pin


def digest_of(pixels: np.ndarray) -> str:
    """The `Slice.digest` of these pixels."""
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:32]


def keep_pixels(pixels: np.ndarray) -> str:
    """Keep prepared pixels for whoever asks for them by their digest, and return that."""
    digest = digest_of(pixels)
    keep(digest, pixels)
    return digest


class Images:
    """A sequence of 2-D uint8 images, which are read only when they are used.

    The images may differ in size. An integer index gives one image's pixels. A slice, a list of
    rows or a boolean mask gives another ``Images``, as scikit-learn's splitters need. To make one
    from arrays or paths, use `as_images`.

    Parameters
    ----------
    slices : iterable of Slice
        One object for each image, whose ``load()`` returns its pixels. A `Lesion` is one.

    Examples
    --------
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
        return self.each(lambda item: item.load())

    def __repr__(self) -> str:
        return f"<Images: {len(self)} slices>"

    @property
    def digests(self) -> list[str]:
        """One hash of the pixels for each image."""
        return list(self.each(lambda item: item.digest))

    def each(self, function: Callable[[Slice], Result]) -> Iterator[Result]:
        """Call a function on every slice, using all cores.

        Parameters
        ----------
        function : callable
            It takes one of ``slices``, whose ``load()`` returns the pixels.

        Returns
        -------
        iterator
            The results, in order. They are computed a little ahead of their use.
        """
        return in_parallel(function, self.slices)

    def pinned(self) -> Images:
        """Hold each image to what it first gives, even if its file changes afterwards.

        A cache needs this, so that its key and its entry come from the same pixels.

        Returns
        -------
        Images
            The same images, pinned.
        """
        return Images(item.pinned() for item in self.slices)

    def map(self, operation: Operation, *, keep_mask: bool = False) -> Images:
        """Apply an operation to each image, when that image is used.

        Equal operations on one slice share their result's digest. So a fold that finds its features
        in the cache does not preprocess the slice again.

        Parameters
        ----------
        operation : callable
            It takes a slice and returns new pixels. It must be picklable and deterministic.
        keep_mask : bool
            Pass the user's masks on. Use it only for operations that move no pixel.

        Returns
        -------
        Images
            The results.
        """
        key = joblib.hash((operation, keep_mask))
        return Images(item.derived(operation, key, keep_mask) for item in self.slices)
