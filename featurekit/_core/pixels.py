"""Operations on one picture: resizing, thresholding, and finding the body in any window."""

import cv2
import numpy as np


def resize(
    pixels: np.ndarray, size: int | tuple[int, ...], method: int | None = None
) -> np.ndarray:
    """Resize to (height, width), or to a square: by area if either side shrinks, else bilinearly.

    ``method``, one of OpenCV's, overrides that. Saved models depend on these exact pixels.
    """
    height, width = size if isinstance(size, tuple) else (size, size)
    shrinks = pixels.shape[0] > height or pixels.shape[1] > width
    if method is None:
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=method)


def resize_longer_side(pixels: np.ndarray, side: int) -> np.ndarray:
    """Resize in proportion, so that the longer side has ``side`` pixels."""
    scale = side / max(pixels.shape[:2])
    return resize(pixels, tuple(max(1, round(length * scale)) for length in pixels.shape[:2]))


def disk(radius: float) -> np.ndarray:
    """A round structuring element, of radius 1 at least."""
    reach = max(1, round(radius))
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    return (x * x + y * y <= reach * reach).astype(np.uint8)


def convex_hull(mask: np.ndarray) -> np.ndarray:
    """The convex hull of a uint8 mask, as 0 and 1."""
    hull = np.zeros_like(mask)
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if outlines:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(outlines)), (1,))
    return hull


def otsu(pixels: np.ndarray) -> tuple[float, np.ndarray]:
    """Otsu's threshold, and 1 where ``pixels`` exceed it."""
    return cv2.threshold(pixels, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)


def body_hull(tissue: np.ndarray) -> np.ndarray:
    """The convex hull of the trunk, as 0 and 1, given 1 on everything denser than air.

    An opening removes the table, sheets and cables. Every large piece that is left counts, since
    a tight crop or a thin chest wall can cut the trunk in two.
    """
    solid = cv2.morphologyEx(tissue, cv2.MORPH_OPEN, disk(max(tissue.shape) / 100))
    outlines, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = np.zeros_like(tissue)
    if outlines:
        areas = np.array([cv2.contourArea(outline) for outline in outlines])
        large = [outlines[row] for row in np.flatnonzero(areas >= 0.2 * areas.max()).tolist()]
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(large)), (1,))
    return hull


def bounds(region: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns of the smallest box around a bool or uint8 mask."""
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)
