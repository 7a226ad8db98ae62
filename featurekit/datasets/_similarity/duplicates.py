"""Finding copies of one picture, whatever their size, compression or mirroring."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featurekit._core.cache import Cache, Memory
from featurekit._core.images import Images, Slice
from featurekit._core.pixels import disk, resize
from featurekit._core.progress import progress
from featurekit.datasets._formats.slices import as_images

BLOCK = 512
# The largest local difference between two pictures, in standard deviations of their grey levels.
COPY, LOOKALIKE = 0.12, 0.5
_RECORD = np.dtype(
    [("pixels", "u1", (128, 128)), ("shape", "i4", 2), ("mean", "f8"), ("content", "f8")]
)
_FLIPS = ((), (1,), (2,), (1, 2))
# Outside this circle lie the edge of the scanner's field of view, and burnt-in text.
_FIELD = np.hypot(*np.ogrid[-63.5:64, -63.5:64]) < 60


def near_duplicates(images: Any, *, memory: Memory = None) -> np.ndarray:
    """Give copies of one picture the same id.

    Copies may be exact, resized, compressed again, mirrored or linearly brightened. Neighbouring
    slices of a scan are not copies: ``infer_groups`` joins those. A blank picture is a copy of
    nothing.

    Parameters
    ----------
    images : Images, ndarray of shape (n, h, w), or a sequence of 2-D arrays or paths
        The pictures to compare.
    memory : path, joblib.Memory or None
        Where to cache each image's thumbnail.

    Returns
    -------
    ndarray of int
        An id for each image.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> first, neighbour = make_phantoms(1, 2).images
    >>> ids = near_duplicates([first, neighbour, first[:, ::-1]])
    >>> bool(ids[0] == ids[2]), bool(ids[0] == ids[1])
    (True, False)
    """
    return Fingerprints.of(as_images(images), memory).lookalikes()[1]


@dataclass(frozen=True)
class Fingerprints:
    """Thumbnails of the distinct pictures of a collection, by which copies are found.

    Their order depends on the pixels alone. Make them with `of`.

    Attributes
    ----------
    records : structured ndarray
        Each distinct picture's ``pixels`` at 128×128, ``shape``, ``mean`` and ``content``.
    index : ndarray of int
        For each image, the position of its record.
    blank : ndarray of bool
        Which records have no content. Images never share a blank record, since one patient's
        padding is the same as another's.
    """

    records: np.ndarray
    index: np.ndarray
    blank: np.ndarray

    @classmethod
    def of(cls, images: Images, memory: Memory) -> Fingerprints:
        """Compute the fingerprints of some images.

        Parameters
        ----------
        images : Images
            The collection.
        memory : path, joblib.Memory or None
            Where to cache each image's record.

        Returns
        -------
        Fingerprints
            One record for each distinct picture.
        """
        found = images.each(lambda item: item.digest)
        digests = list(progress(found, "Reading slices", total=len(images)))
        _, first, index = np.unique(digests, return_index=True, return_inverse=True)
        records = np.empty(len(first), _RECORD)
        cache = Cache.open(memory, "fingerprints", version=3)
        entries = cache.per_image(images[first], lambda missing: missing.each(_record))
        for row, record in progress(entries, "Fingerprinting", total=len(first)):
            records[row] = record.view(_RECORD)[0]
        blank = _are_blank(records["content"])
        row_if_blank = np.where(blank[index], np.arange(len(index)), 0)
        keys, index = np.unique(np.column_stack([index, row_if_blank]), axis=0, return_inverse=True)
        kept = keys[:, 0]
        return cls(records[kept], index.ravel(), blank[kept])

    def components(self, pairs: np.ndarray) -> np.ndarray:
        """Group the records that a chain of pairs joins.

        Parameters
        ----------
        pairs : ndarray of shape (k, 2)
            The positions of records that belong together.

        Returns
        -------
        ndarray of int
            An id for each record. Joined records have the same id.
        """
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(self.records),) * 2)
        return connected_components(graph, directed=False)[1].astype(int)

    def lookalikes(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the pictures that look alike, and those that are copies.

        Returns
        -------
        pairs : ndarray of shape (k, 2)
            The positions of records that look alike.
        ids : ndarray of int
            An id for each image. Copies have the same id.
        """
        fine = np.zeros((len(self.records), 64, 64), np.float32)
        for row in np.flatnonzero(~self.blank):
            pixels = self.records["pixels"][row].astype(np.float32)
            soft = cv2.GaussianBlur(resize(pixels, 64), (0, 0), 0.6)
            fine[row] = 64 * unit(soft - soft.mean()).reshape(64, 64)
        pairs, differences = [np.empty((0, 2), int)], [np.empty(0)]
        for flip, candidates in _candidates(fine):
            first, second = fine[candidates[:, 0]], np.flip(fine[candidates[:, 1]], flip)
            difference = np.abs(first - second).max(axis=(1, 2))
            pairs.append(candidates[difference <= LOOKALIKE])
            differences.append(difference[difference <= LOOKALIKE])
        alike = np.concatenate(pairs)
        return alike, self.components(alike[np.concatenate(differences) <= COPY])[self.index]


def unit(picture: np.ndarray) -> np.ndarray:
    """The picture as a vector of length 1, or of zeros if there is nothing in it."""
    length = np.linalg.norm(picture)
    return picture.ravel() / length if length > 0.01 else np.zeros(picture.size, np.float32)


def _record(item: Slice) -> np.ndarray:
    """One `_RECORD`, as bytes for the cache."""
    pixels = item.load()
    small = resize(resize(pixels, 256), 128)
    record = np.array([(small, pixels.shape, pixels.mean(), _content_of(small))], _RECORD)
    return record.view(np.uint8)


def _are_blank(content: np.ndarray) -> np.ndarray:
    """From `_content_of`, whether each picture is flat but for noise, thin lines or a small mark.

    Small is measured against the fuller pictures, so that a collection of lone nodules on black
    is not taken for blanks.
    """
    return content <= max(0.001, np.quantile(content, 0.9) / 20)


def _content_of(pixels: np.ndarray) -> float:
    """At 128×128, the share of the field in patches over 4 grey levels from its median."""
    soft = cv2.medianBlur(pixels, 3)
    differs = np.abs(soft - np.median(soft[_FIELD])) > 4
    patches = cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, disk(1))
    return float(patches[_FIELD].mean())


def _candidates(fine: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Batches of pairs whose 16×16 thumbnails all but agree, with the axes to flip."""
    coarse = np.array([unit(resize(picture, 16)) for picture in fine])
    for flip in _FLIPS:
        flipped = np.flip(coarse.reshape(-1, 16, 16), flip).reshape(len(coarse), -1)
        for start in range(0, len(coarse), BLOCK):
            close = coarse[start : start + BLOCK] @ flipped[start:].T > 0.996
            pairs = start + np.argwhere(np.triu(close, 1))
            for first in range(0, len(pairs), BLOCK):
                yield flip, pairs[first : first + BLOCK]
