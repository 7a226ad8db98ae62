"""From the outlines on one plane, as (row, column) corners, to pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

_EXACT = 1e-4  # Of a pixel.
_ROUNDED = 0.05  # Positions are often written to a hundredth of a millimetre.


def region(outlines: Sequence[np.ndarray], size: tuple[int, ...], cancel: bool) -> np.ndarray:
    """The pixels whose centres lie within an outline or on one.

    An outline within another is a hole. Outlines that cross add up, unless they are to ``cancel``.
    """
    outlines = [_unrounded(outline) for outline in outlines]
    if cancel:
        inside = np.logical_xor.reduce([fill(outline, size) for outline in outlines])
    else:
        inside = _with_holes(sorted(outlines, key=_area, reverse=True), size)
    for outline in outlines:
        _trace(inside, outline)
    return inside


def fill(outline: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside a polygon. Those on its edges may or may not be.

    Each edge switches the pixels to its right. scikit-image's ``polygon`` tests every pixel
    against every edge, which is slow for the outline of a lung.

    >>> fill(np.array([[0.5, 0.5], [0.5, 2.5], [1.5, 2.5], [1.5, 0.5]]), (2, 4)).astype(int)
    array([[0, 0, 0, 0],
           [0, 1, 1, 0]])
    """
    rows, columns = _crossings(outline, size[0])
    switches = np.zeros((size[0], size[1] + 1), bool)
    np.logical_xor.at(switches, (rows, np.clip(np.ceil(columns), 0, size[1]).astype(int)), True)
    return np.logical_xor.accumulate(switches, axis=1)[:, :-1]


def _unrounded(outline: np.ndarray) -> np.ndarray:
    """An outline that was drawn from centre to centre, as rt-utils draws, put back on them."""
    errors = np.abs(outline - outline.round())
    return np.where((errors < _EXACT) | (errors.max() < _ROUNDED), outline.round(), outline)


def _crossings(outline: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the edges cross, and at which columns."""
    start, end = outline, np.roll(outline, -1, axis=0)
    heights = np.arange(height)[:, None]
    rows, edges = np.nonzero((start[:, 0] <= heights) != (end[:, 0] <= heights))
    start, step = start[edges], (end - start)[edges]
    return rows, start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]


def _trace(pixels: np.ndarray, outline: np.ndarray) -> None:
    """Set the pixels whose centres lie on an outline, which lies within ``pixels``."""
    points = np.vstack([outline, np.column_stack(_crossings(outline, len(pixels)))])
    centres = points[(np.abs(points - points.round()) < _EXACT).all(axis=1)]
    pixels[tuple(centres.round().astype(int).T)] = True
    ends = np.roll(outline, -1, axis=0)
    for at in np.flatnonzero((outline[:, 0] == ends[:, 0]) & (outline[:, 0] % 1 == 0)):
        left, right = sorted([outline[at, 1], ends[at, 1]])
        pixels[int(outline[at, 0]), int(np.ceil(left)) : int(right) + 1] = True


def _with_holes(outlines: list[np.ndarray], size: tuple[int, ...]) -> np.ndarray:
    """``outlines`` come largest first."""
    inside, nested = np.zeros(size, bool), set[int]()
    for at, outer in enumerate(outlines):
        if at not in nested:
            within = [n for n in range(at + 1, len(outlines)) if _holds(outer, outlines[n])]
            nested.update(within)
            inside |= fill(outer, size) & ~_with_holes([outlines[n] for n in within], size)
    return inside


def _holds(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether one lies within the other, which it may touch. Its own copy does not."""
    polygon = outer.astype(np.float32)
    depths = (cv2.pointPolygonTest(polygon, corner, True) for corner in inner.tolist())
    return all(depth > -0.1 for depth in depths) and _area(inner) < 0.999 * _area(outer)


def _area(outline: np.ndarray) -> float:
    return cv2.contourArea(outline.astype(np.float32))
