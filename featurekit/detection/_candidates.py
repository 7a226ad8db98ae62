"""Where a nodule or a mass might be: blobs in the lungs, at several scales."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from featurekit._core.parallel import in_parallel
from featurekit.detection._chest import Chest, halved

#: A ball answers most strongly at the scale that is its radius divided by this.
RADIUS_PER_SCALE = 2.2
# For each size of voxel, the scales in millimetres.
_NODULE_SCALES = {1: (1.0, 1.45, 2.1), 2: (3.0, 4.4), 4: (6.4, 9.2)}
_MASS_SCALES = (7, 10, 14, 19)
_LUNG_HU, _FAINTEST_HU = -850, 8


class Blobs(NamedTuple):
    """Indices (n, 3) into a chest's fine grid, radii in mm, and curvatures, weakest first."""

    centres: np.ndarray
    radii: np.ndarray
    curvatures: np.ndarray


def nodule_blobs(chest: Chest, most: int = 1500) -> Blobs:
    """All outside the lungs is filled with lung, so that a nodule on the wall is a free blob."""
    inside = blurred(np.clip(chest.depth + 0.5, 0, 1).repeat(2, 0).repeat(2, 1).repeat(2, 2), 0.7)
    filled = np.clip(chest.fine.array, -1000, 200)
    filled -= _LUNG_HU
    filled *= inside
    del inside
    found: list[Blobs] = []
    for step, scales in _NODULE_SCALES.items():
        found += _blobs(filled, step, scales)
        filled = halved(filled) if step < max(_NODULE_SCALES) else filled
    return _roundest(found, most)


def mass_blobs(chest: Chest, most: int = 80) -> Blobs:
    """The same inside each lung's wide outline, which holds a mass on its wall or at its hilum."""
    hu = halved(halved(np.clip(chest.fine.array, -1000, 100)))
    filled = np.maximum(hu - _LUNG_HU, 0) * (chest.wide_depth > -3)
    return _roundest(list(_blobs(filled, 4, _MASS_SCALES)), most)


def blurred(array: np.ndarray, sigma: float) -> np.ndarray:
    """Under a Gaussian. OpenCV takes a fifth of SciPy's time."""
    kernel = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F)
    columns = array.reshape(len(array), -1)
    result = cv2.sepFilter2D(columns, -1, np.ones((1, 1), np.float32), kernel).reshape(array.shape)
    planes = in_parallel(lambda plane: cv2.sepFilter2D(plane, -1, kernel, kernel), result)
    for at, plane in enumerate(planes):
        result[at] = plane
    return result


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


def _roundest(found: list[Blobs], most: int) -> Blobs:
    """A vessel is flat along its length, and so has one weak curvature."""
    blobs = Blobs(*map(np.concatenate, zip(*found, strict=True)))
    weakest, _, strongest = blobs.curvatures.T
    roundness = weakest * np.abs(weakest) / np.maximum(strongest, 1e-3)
    best = np.argsort(-roundness, kind="stable")[:most]
    return Blobs(*(part[best] for part in blobs))
