"""Finding the lungs as the air inside the body, and the regions that are built on them."""

import cv2
import numpy as np

from featurekit._core.pixels import body_hull, convex_hull, disk, otsu, resize, resize_longer_side
from featurekit.datasets import as_images

WORKING_SIZE = 256


def lung_mask(image: np.ndarray) -> np.ndarray:
    """Find the lungs of an axial chest slice, in any display window.

    Parameters
    ----------
    image : ndarray of shape (h, w), uint8
        The slice.

    Returns
    -------
    ndarray of shape (h, w), bool
        The aerated lung with the vessels and nodules that it encloses. All False where there is
        none. A large mass on the chest wall or hilum lies outside it, but inside the wider region
        that ``LungSegmenter`` keeps.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(1, 1)
    >>> bool((lung_mask(data.images[0]) == (data.masks[0] > 0)).mean() > 0.99)
    True
    """
    pixels = as_images([image])[0]
    return restore(find_lungs(pixels)[0], pixels.shape)


def restore(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sample a mask of 0 and 1 at the centres of a slice's pixels, as bool."""
    return resize(mask * np.uint8(255), shape, cv2.INTER_LINEAR) > 127


def find_lungs(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the lungs and the body on a reduced copy of a slice.

    For a mask at the slice's own size, use `lung_mask`. For a whole scan, use
    `featurekit.detection.find_lungs`.

    Parameters
    ----------
    pixels : ndarray of shape (h, w), uint8
        An axial chest slice.

    Returns
    -------
    lungs, body : ndarray
        The lungs and the body's hull, as 0 and 1. Their longer side has 256 pixels.
    """
    pixels = cv2.GaussianBlur(resize_longer_side(pixels, WORKING_SIZE), (3, 3), 0.6)
    level, tissue = otsu(pixels)
    body = body_hull(tissue)
    inside = pixels[body > 0]
    dark, bright = inside[inside <= level], inside[inside > level]
    if not dark.size or not bright.size:
        return np.zeros_like(body), body
    # A soft-tissue window clips the lungs to black and leaves fat only a little lighter.
    air, flesh = np.median(dark), np.median(bright)
    clipped = np.mean(dark <= pixels.min() + 2) > 0.4
    tissue = (pixels > (air + (0.1 if clipped else 0.55) * (flesh - air))).astype(np.uint8)
    body = body_hull(tissue)
    return _enclosed_air(tissue, body), body


def _enclosed_air(tissue: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The pockets of air that are large, and deep enough in the body, to be lung."""
    lungs = np.zeros_like(body)
    if not body.any():
        return lungs
    left, _, width, _ = cv2.boundingRect(body)
    framed = np.pad(body, 1)
    depth = cv2.distanceTransform(framed, cv2.DIST_L2, 3)[1:-1, 1:-1]
    deepest, body_area = depth.max(), cv2.countNonZero(body)
    # Seal the thin cuts through the chest wall that a drawn line or a tight crop leaves.
    sealed = cv2.morphologyEx(tissue, cv2.MORPH_CLOSE, disk(width / 100))
    air = 1 - np.where(depth < 0.1 * deepest, sealed, tissue)
    _, pieces = cv2.connectedComponents(air, connectivity=4)
    areas = np.bincount(pieces[air > 0])
    closing = disk(width / 70)
    for piece in np.flatnonzero(areas >= 0.002 * body_area):
        pocket = pieces == piece
        depths = depth[pocket]
        if np.mean(depths == 0) > 0.1 or depths.mean() < 0.17 * deepest:
            continue
        is_small = depths.size < 0.03 * body_area
        if is_small and abs(np.nonzero(pocket)[1].mean() - left - width / 2) < 0.09 * width:
            continue  # The trachea, bronchi or oesophagus.
        closed = cv2.morphologyEx(pocket.astype(np.uint8), cv2.MORPH_CLOSE, closing)
        outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(lungs, outlines, -1, (1,), cv2.FILLED)
    return lungs * np.uint8(cv2.countNonZero(lungs) >= 0.01 * body_area)


def with_masses(lungs: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Widen the lungs to take in what is attached to the chest wall or the hilum.

    Such a mass is as dense as the wall, so it shows only as a dent in the lung. Each side's convex
    hull, with a margin, covers the dent. A mass that replaces a whole end of a lung leaves no dent,
    so the hull also takes in the mirror image of the other lung.
    """
    left, _, width, _ = cv2.boundingRect(body)
    flip = np.array([[-1.0, 0, 2 * left + width - 1], [0, 1, 0]])
    both = lungs | cv2.warpAffine(lungs, flip, lungs.shape[::-1], flags=cv2.INTER_NEAREST) & body
    sides = np.hsplit(both, [left + width // 2]) if lungs.any() else [both]
    hulls = np.hstack([convex_hull(np.ascontiguousarray(side)) for side in sides])
    return cv2.dilate(hulls, disk(0.022 * width))


def chest_box(region: np.ndarray, body: np.ndarray) -> np.ndarray:
    """A rectangle over the lungs and mediastinum, whose shape says nothing of their outline.

    It is never less than the middle of the body. With no region, it covers the whole body and the
    middle of the slice.
    """
    cover = region.copy()
    if not region.any():
        cover |= body
        rows, columns = (slice(side // 8, side - side // 8) for side in body.shape)
        cover[rows, columns] = 1
    left, top, width, height = cv2.boundingRect(body)
    cover[top + height // 4 : top + 3 * height // 4, left + width // 4 : left + 3 * width // 4] = 1
    left, top, width, height = cv2.boundingRect(cover)
    cover[top : top + height, left : left + width] = 1
    return cv2.dilate(cover, np.ones((3, 3), np.uint8), iterations=1 + width // 100)
