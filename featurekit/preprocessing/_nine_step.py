"""The nine-step segmentation of the hybrid VGG16 and U-Net++ paper."""

import cv2
import numpy as np

from featurekit._core.pixels import disk, resize

SIDE = 512


def nine_steps(
    pixels: np.ndarray, threshold: float, crop: float, radii: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """The first eight stages by name, on the slice at 512×512; the ninth applies the last one.

    The first is grey, and the others are 0 and 1. All have the size of the crop.
    """
    margin = _margin(crop)
    square = resize(pixels, SIDE, cv2.INTER_AREA)
    cropped = square[margin : SIDE - margin, margin : SIDE - margin]
    dark = (cropped < threshold).astype(np.uint8)
    cleared = _off_border(dark, connectivity=8)
    closed = _morph(cleared, cv2.MORPH_CLOSE, radii[0])
    largest = largest_regions(closed, 2)
    eroded = _morph(largest, cv2.MORPH_ERODE, radii[1])
    smooth = _morph(eroded, cv2.MORPH_CLOSE, radii[2])
    padded = np.pad(smooth, ((0, 1), (0, 1)), mode="edge")
    roberts = (padded[:-1, :-1] ^ padded[1:, 1:]) | (padded[:-1, 1:] ^ padded[1:, :-1])
    return {
        "cropped": cropped,
        "thresholded": dark,
        "border cleared": cleared,
        "closed": closed,
        "two largest": largest,
        "eroded": eroded,
        "closed again": smooth,
        "edges filled": roberts | _off_border(1 - roberts, connectivity=4),
    }


def nine_step_mask(
    pixels: np.ndarray, threshold: float, crop: float, radii: tuple[int, ...]
) -> np.ndarray:
    """The lungs in the whole 512×512 frame, as 0 and 1.

    Outside a lung window the steps leave mere specks, which count as no lungs.
    """
    lungs = np.pad(nine_steps(pixels, threshold, crop, radii)["edges filled"], _margin(crop))
    return lungs * np.uint8(lungs.mean() >= 0.01)


def largest_regions(mask: np.ndarray, count: int) -> np.ndarray:
    """The ``count`` largest connected regions of a mask of 0 and 1."""
    total, regions, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=8)
    keep = np.zeros(total, np.uint8)
    keep[1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:count]] = 1
    return keep[regions.astype(np.intp)]


def _margin(crop: float) -> int:
    return round(SIDE * crop / 2)


def _morph(mask: np.ndarray, operation: int, radius: int) -> np.ndarray:
    return cv2.morphologyEx(mask, operation, disk(radius)) if radius else mask


def _off_border(mask: np.ndarray, connectivity: int) -> np.ndarray:
    """The regions that do not touch the border."""
    total, labelled = cv2.connectedComponents(mask, connectivity=connectivity)
    regions = labelled.astype(np.intp)
    keep = np.ones(total, np.uint8)
    keep[0] = keep[regions[[0, -1]]] = keep[regions[:, [0, -1]]] = 0
    return keep[regions]
