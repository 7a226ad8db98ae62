"""Where a nodule or a mass might be: blobs in the lungs, at several scales."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from featurekit._core.parallel import in_parallel
from featurekit.detection._chest import Chest
from featurekit.detection._grids import blurred, doubled, halved

#: A ball answers most strongly at the scale that is its radius divided by this.
RADIUS_PER_SCALE = 2.2
_Scales = dict[int, tuple[float, ...]]  # For each size of voxel, the scales in millimetres.
_NODULE_SCALES: _Scales = {1: (1.0, 1.45, 2.1), 2: (3.0, 4.4), 4: (6.4, 9.2)}
_MASS_SCALES = (7, 10, 14, 19, 25)
_FAINT_SCALES: _Scales = {2: (2.1, 3.0, 4.4), 4: (6.4,)}
_MOST_SOLID, _MOST_FAINT, _MOST_MASSES = 1100, 1100, 80
_LUNG_HU, _HAZE_HU, _FAINTEST_HU = -850, 250, 8


class Blobs(NamedTuple):
    """Indices (n, 3) into a chest's fine grid, radii in mm, and curvatures, weakest first."""

    centres: np.ndarray
    radii: np.ndarray
    curvatures: np.ndarray


def _lung_contrast(chest: Chest) -> np.ndarray:
    """By how much each voxel of the fine grid is denser than lung.

    All outside the lungs counts as lung, so that a nodule on the wall is a free blob.
    """
    hollows = chest.hollows  # First, since to find them takes the most memory.
    inside = blurred(doubled(np.clip(chest.depth + 0.5, 0, 1)), 0.7)
    contrast = np.clip(chest.fine.array, -1000, 200)
    contrast += hollows
    contrast -= _LUNG_HU
    contrast *= inside
    return contrast


def _faint_contrast(chest: Chest) -> np.ndarray:
    """The same in voxels of 2 mm, against the lung nearby, and with vessels no denser than haze."""
    hu = chest.coarse.array + halved(chest.hollows)
    hu = np.minimum(hu, np.median(hu[chest.air]) + _HAZE_HU)
    inside = np.clip(chest.depth / 2, 0, 1)
    nearby = blurred(halved(hu * inside), 4) / (blurred(halved(inside), 4) + 1e-3)
    return (hu - doubled(nearby)) * inside


def nodule_blobs(chest: Chest) -> Blobs:
    """The roundest blobs, and the roundest faint ones, which vessels would crowd out."""
    solid = _roundest(_pyramid(_lung_contrast(chest), _NODULE_SCALES), _MOST_SOLID)
    faint = _roundest(_pyramid(_faint_contrast(chest), _FAINT_SCALES), _MOST_FAINT)
    return _joined([solid, faint])


def _pyramid(contrast: np.ndarray, scales: _Scales) -> list[Blobs]:
    found: list[Blobs] = []
    for step, own in scales.items():
        contrast = contrast if step == min(scales) else halved(contrast)
        found += _blobs(contrast, step, own)
    return found


def mass_blobs(chest: Chest) -> Blobs:
    """The same in the lungs with their disease, where a mass on the wall or at the hilum lies."""
    hu = halved(np.minimum(chest.coarse.array + halved(chest.hollows), 100))
    contrast = np.maximum(hu - _LUNG_HU, 0) * (chest.wide_depth > -3)
    return _roundest(list(_blobs(contrast, 4, _MASS_SCALES)), _MOST_MASSES)


def _blobs(filled: np.ndarray, step: int, scales: tuple[float, ...]) -> Iterator[Blobs]:
    """The peaks of a difference of Gaussians at each scale."""
    steps = np.eye(3, dtype=int)
    for scale in scales:
        sigma = scale / step
        smooth = blurred(filled, sigma)
        response = blurred(smooth, 1.25 * sigma)
        np.subtract(smooth, response, out=response)
        peaks = _peaks(response)

        def near(
            offset: np.ndarray, peaks: np.ndarray = peaks, of: np.ndarray = smooth
        ) -> np.ndarray:
            return of[*np.clip(peaks + offset, 0, np.subtract(of.shape, 1)).T]

        hessians = [
            [near(a + b) + near(-a - b) - near(a - b) - near(b - a) for a in steps] for b in steps
        ]
        curvatures = np.linalg.eigvalsh(np.transpose(hessians, (2, 0, 1)) * -(sigma**2) / 4)
        # The top of a parabola through the peak and its neighbours.
        before, after = (np.transpose([near(s * a, of=response) for a in steps]) for s in (-1, 1))
        bends = np.maximum(2 * response[*peaks.T][:, None] - before - after, 1e-3)
        centres = (peaks + (after - before) / (2 * bends)) * step + (step - 1) / 2
        yield Blobs(centres, np.full(len(peaks), RADIUS_PER_SCALE * scale), curvatures)


def _peaks(response: np.ndarray) -> np.ndarray:
    """The indices (n, 3) of the inner voxels that are strong, and no weaker than any neighbour."""

    def of_plane(at: int) -> np.ndarray:
        highest = cv2.dilate(response[at - 1 : at + 2].max(axis=0), np.ones((3, 3), np.uint8))
        is_peak = (response[at] >= highest) & (response[at] > _FAINTEST_HU)
        return np.insert(np.argwhere(is_peak[1:-1, 1:-1]) + 1, 0, at, axis=1)

    return np.vstack([np.empty((0, 3), int), *in_parallel(of_plane, range(1, len(response) - 1))])


def _joined(found: list[Blobs]) -> Blobs:
    return Blobs(*map(np.concatenate, zip(*found, strict=True)))


def _roundest(found: list[Blobs], most: int) -> Blobs:
    """A vessel is flat along its length, and so has one weak curvature."""
    blobs = _joined(found)
    weakest, _, strongest = blobs.curvatures.T
    roundness = weakest * np.abs(weakest) / np.maximum(strongest, 1e-3)
    best = np.argsort(-roundness, kind="stable")[:most]
    return Blobs(*(part[best] for part in blobs))
