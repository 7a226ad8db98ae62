"""Recovering, from pixels alone, which slices come from one scan."""

import hashlib
from typing import Any

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from featurekit._core.cache import Cache, Memory
from featurekit._core.pixels import body_hull, disk, otsu, resize
from featurekit._core.progress import progress
from featurekit.datasets._formats.slices import as_images
from featurekit.datasets._similarity.duplicates import BLOCK, Fingerprints, unit

# A link's cost is _DOUBTFUL less its margin over the threshold, or _CERTAIN.
_CERTAIN, _DOUBTFUL = 1.0, 3.0


def infer_groups(images: Any, *, memory: Memory = None) -> np.ndarray:
    """Give the slices of one scan, and all copies of them, the same id.

    Two slices are linked if they are copies, show the same anatomy, or lie on the same scanner
    table in the same place. In doubt they are linked: a missed link leaks, while a false one only
    makes the groups coarser. The order of the images does not matter.

    Parameters
    ----------
    images : Images, ndarray of shape (n, h, w), or a sequence of 2-D arrays or paths
        Whole slices, not yet masked.
    memory : path, joblib.Memory or None
        Where to cache the result.

    Returns
    -------
    ndarray of shape (n,), int

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> np.bincount(infer_groups(make_phantoms(3, 4).images)).tolist()
    [4, 4, 4]
    """
    images = as_images(images)
    digests = [item.digest for item in progress(images.slices, "Reading slices")]
    distinct, first, index = np.unique(digests, return_index=True, return_inverse=True)
    key = hashlib.sha256("".join(distinct).encode()).hexdigest()
    cache = Cache.open(memory, "groups", version=2)
    return cache.get(key, lambda: _group(Fingerprints.of(images[first], memory)))[index]


def _group(prints: Fingerprints) -> np.ndarray:
    """Follow the links from the surest down.

    Among thousands of patients, chance likenesses would chain everyone together. So a doubtful
    link may not make a group of more than a tenth of the slices, or 150 if that is more.
    """
    count = len(prints.records)
    scans = DisjointSet(range(count))
    taken = prints.lookalikes()[0].tolist()
    for pair in taken:
        scans.merge(*pair)
    links = _links(prints.records)
    for link in np.argsort(links.data, kind="stable"):
        pair = [int(links.row[link]), int(links.col[link])]
        size = sum(map(scans.subset_size, pair))
        if links.data[link] == _CERTAIN or size <= max(150, count // 10):
            scans.merge(*pair)
            taken.append(pair)
    return prints.ids(np.array(taken, int).reshape(-1, 2))


def _links(records: np.ndarray) -> coo_array:
    """A spanning forest of the cheapest links, built a block of rows at a time."""
    count = len(records)
    cues = [np.empty((count, side * side), np.float32) for side in (32, 64, 64, 64)]
    extent = np.empty(count)
    for row, pixels in enumerate(progress(records["pixels"], "Describing slices")):
        vectors, extent[row] = _describe(pixels)
        for cue, vector in zip(cues, vectors, strict=True):
            cue[row] = vector
    aspect = np.log(records["shape"][:, 0] / records["shape"][:, 1]).astype(np.float32)
    tight, roomy = extent > 0.6, extent < 0.7

    forest = csr_array((count, count))
    for start in progress(range(0, count, BLOCK), "Linking slices", unit="block"):
        these, later = slice(start, start + BLOCK), slice(start, None)
        outline, detail, aligned, table = (cue[these] @ cue[later].T for cue in cues)
        same_frame = np.abs(aspect[these, None] - aspect[later]) < 0.004
        by_table = np.minimum(table - 0.72, table + outline / 2 - 1.08)
        by_table *= same_frame & roomy[these, None] & roomy[later]
        by_body = aligned - np.where(same_frame, np.float32(0.58), np.float32(0.52))
        by_body *= tight[these, None] | tight[later]
        margin = np.maximum(detail - 0.8, np.maximum(by_table, by_body))
        rows, columns = np.nonzero(np.triu(margin > 0, 1))
        costs = np.where(detail[rows, columns] > 0.88, _CERTAIN, _DOUBTFUL - margin[rows, columns])
        block = csr_array((costs, (start + rows, start + columns)), shape=forest.shape)
        forest = minimum_spanning_tree(forest + block)
    return forest.tocoo()


def _describe(pixels: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Four unit vectors of a 128×128 slice, and the share of it that the body's box takes up.

    They are its thumbnail; its fine anatomy in place; the same within the body's box, which
    survives cropping; and the thin structures outside the body, such as the table and sheets.
    """
    body = body_hull(otsu(pixels)[1])
    if not body.any():
        body[:] = 1
    grey = pixels.astype(np.float32)
    thumbnail = resize(grey, 32)
    detail = _fine(resize(grey, 64), 2) * resize(body, 64)

    left, top, width, height = cv2.boundingRect(body)
    box = np.s_[top : top + height, left : left + width]
    interior = cv2.erode(resize(body[box], 64), disk(2), borderValue=(0,))
    aligned = _fine(resize(grey[box], 64), 2) * interior

    outside = 1 - cv2.dilate(body, disk(3))
    ridges = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, np.ones((5, 5), np.uint8))
    noise = np.median(ridges[outside > 0]) if outside.any() else 0
    ridges = np.sqrt(np.maximum(ridges - noise, 0)) * outside
    table = _fine(resize(ridges, 64), 1.5) * resize(outside, 64)
    cues = thumbnail - thumbnail.mean(), detail, aligned, table
    return [unit(cue) for cue in cues], width * height / pixels.size


def _fine(picture: np.ndarray, sigma: float) -> np.ndarray:
    return picture - cv2.GaussianBlur(picture, (0, 0), sigma)
