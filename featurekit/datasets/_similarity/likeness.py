"""How far the pixels of two slices suggest that they come from one scan."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from featurekit._core.parallel import in_parallel
from featurekit._core.pixels import body_hull, disk, otsu, resize
from featurekit._core.progress import progress
from featurekit.datasets._similarity.duplicates import BLOCK, Fingerprints, unit

# A link's cost is _DOUBTFUL less its margin over the threshold, or CERTAIN.
CERTAIN, STRONG, _DOUBTFUL = 1.0, 2.85, 3.0
_SAMPLE = 512


@dataclass(frozen=True)
class Cues:
    """A row for each picture: what `_describe` gives, and the log of its ``aspect`` ratio.

    The likeness of two pictures is the mean of their correlations in outline, detail and table.
    Strangers are far more alike in some collections than in others, so ``usual`` holds each
    picture's likeness to its 16th best match, or in a small collection the upper quartile.
    """

    outline: np.ndarray
    detail: np.ndarray
    aligned: np.ndarray
    table: np.ndarray
    extent: np.ndarray
    aspect: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, prints: Fingerprints) -> Self:
        """Describe each record. A blank one keeps vectors of zeros, which are like nothing."""
        records, shown = prints.records, np.flatnonzero(~prints.blank)
        cues = [np.zeros((len(records), side * side), np.float32) for side in (32, 64, 64, 64)]
        extent = np.zeros(len(records))
        described = in_parallel(lambda row: _describe(records["pixels"][row]), shown)
        for row in progress(shown, "Describing slices"):
            vectors, extent[row] = next(described)
            for cue, vector in zip(cues, vectors, strict=True):
                cue[row] = vector
        outline, detail, aligned, table = cues
        aspect = np.log(records["shape"][:, 0] / records["shape"][:, 1]).astype(np.float32)
        # The records are in the order of their digests, so the first ones are a random sample.
        sample = shown[:_SAMPLE] if len(shown) else [0]
        likeness = sum(cue @ cue[sample].T for cue in (outline, detail, table)) / 3
        usual = np.sort(likeness, axis=1)[:, -1 - min(16, len(sample) // 4)]
        return cls(outline, detail, aligned, table, extent, aspect, usual)

    def likeness(self, pairs: np.ndarray) -> np.ndarray:
        """The likeness of each of ``pairs`` (k, 2)."""
        cues = self.outline, self.detail, self.table
        return np.array([sum(cue[a] @ cue[b] for cue in cues) / 3 for a, b in pairs])

    def could_follow(self, pairs: np.ndarray) -> np.ndarray:
        """Whether each pair is alike enough to be a step of a series, however thick."""
        needed = np.clip(self.usual[pairs].max(axis=1) + 0.17, 0.35, 0.57)
        return (self.likeness(pairs) > needed) & (np.ptp(self.aspect[pairs], axis=1) < 0.004)

    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs (k, 2) and costs of a spanning forest of the cheapest links, cheapest first."""
        count = len(self.extent)
        forest = csr_array((count, count))
        for start in progress(range(0, count, BLOCK), "Linking slices", unit="block"):
            rows, columns, costs = self._costs(slice(start, start + BLOCK), slice(start, None))
            block = csr_array((costs, (start + rows, start + columns)), shape=forest.shape)
            forest = minimum_spanning_tree(forest + block)
        links = coo_array(forest)
        order = np.argsort(links.data, kind="stable")
        return np.column_stack([links.row, links.col])[order], links.data[order]

    def _costs(self, these: slice, later: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, columns and costs of the links from one block of pictures."""
        cues = self.outline, self.detail, self.aligned, self.table
        outline, detail, aligned, table = (cue[these] @ cue[later].T for cue in cues)
        tight, roomy = self.extent > 0.6, self.extent < 0.7
        same_frame = np.abs(self.aspect[these, None] - self.aspect[later]) < 0.004
        by_table = np.minimum(table - 0.72, table + outline / 2 - 1.08)
        by_table *= same_frame & roomy[these, None] & roomy[later]
        by_body = aligned - np.where(same_frame, np.float32(0.58), np.float32(0.52))
        by_body *= tight[these, None] | tight[later]
        needed = np.clip(self.usual + 0.35, 0.6, 0.76)
        by_all = (outline + detail + table) / 3 - np.maximum(needed[these, None], needed[later])
        by_all *= same_frame
        margin = np.maximum(np.maximum(detail - 0.8, by_all), np.maximum(by_table, by_body))
        rows, columns = np.nonzero(np.triu(margin > 0, 1))
        costs = np.where(detail[rows, columns] > 0.88, CERTAIN, _DOUBTFUL - margin[rows, columns])
        return rows, columns, costs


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
