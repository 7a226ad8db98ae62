"""Scans and masks on even grids of whole millimetres."""

import functools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy import ndimage

from featurekit._core.parallel import in_parallel
from featurekit._core.volumes import Volume


def resampled(
    scan: Volume, step: float, start: np.ndarray | None = None, shape: np.ndarray | None = None
) -> Volume:
    """On a grid of ``step`` mm along the scan's axes, from ``start`` mm past its corner.

    By default the grid covers the scan. Beyond the scan its edge is repeated.
    """
    ratios = step / np.array(scan.spacing)
    if shape is None:
        shape = np.maximum(np.round(scan.array.shape / ratios), 1).astype(int)
    if start is None:
        start = (scan.array.shape / ratios - shape) / 2 * step
    to_scan = np.diag([*ratios, 1])
    to_scan[:3, 3] = (start / step + 0.5) * ratios - 0.5
    return Volume(_warped(scan.array, to_scan, shape), scan.affine @ to_scan)


def resampled_mask(mask: Volume, step: float) -> Volume:
    """The share of each voxel of ``step`` mm in which the mask is not 0."""
    return resampled(Volume((mask.array != 0).view(np.uint8), mask.affine), step)


def on_grid(source: Volume, like: Volume) -> np.ndarray:
    """The values of ``source`` on another grid along the same axes."""
    return _warped(source.array, np.linalg.solve(source.affine, like.affine), like.array.shape)


def planes_on_grid(
    array: np.ndarray, to_array: np.ndarray, shape: Sequence[int] | np.ndarray
) -> Iterator[np.ndarray]:
    """Each plane of a grid, from whose indices ``to_array`` leads to those of the array.

    Densities are held to the range of lung and bone.
    """
    ratios, first = np.diag(to_array)[:3], to_array[:3, 3]
    warp = np.array([[ratios[2], 0, first[2]], [0, ratios[1], first[1]]])
    flags, edge = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    reach, size = max(1, ratios[0]), (int(shape[2]), int(shape[1]))

    @functools.lru_cache(int(2 * reach) + 2)
    def warped(at: int) -> np.ndarray:
        values = np.clip(array[at].astype(np.float32), -1024, 1500)
        if ratios[1:].min() > 1.2:  # Or the noise of a sharp kernel would stay as strong.
            values = cv2.GaussianBlur(values, (0, 0), 0.42 * np.sqrt(ratios[1:].min() ** 2 - 1))
        return cv2.warpAffine(values, warp, size, flags=flags, borderMode=edge)

    for at in range(shape[0]):
        place = np.clip(first[0] + at * ratios[0], 0, len(array) - 1)
        weights = np.maximum(1 - np.abs(np.arange(len(array)) - place) / reach, 0)
        plane = np.zeros(size[::-1], np.float32)
        for near in np.flatnonzero(weights).tolist():
            cv2.scaleAdd(warped(near), weights[near] / weights.sum(), plane, plane)
        yield plane


def _warped(
    array: np.ndarray, to_array: np.ndarray, shape: Sequence[int] | np.ndarray
) -> np.ndarray:
    planes = planes_on_grid(array, to_array, shape)
    return np.fromiter(planes, (np.float32, tuple(shape[1:])), shape[0])


def halved_grid(volume: Volume) -> Volume:
    """`halved`, with its place in the patient."""
    to_volume = np.diag([2.0, 2, 2, 1])
    to_volume[:3, 3] = 0.5
    return Volume(halved(volume.array), volume.affine @ to_volume)


def halved(array: np.ndarray, combine: np.ufunc | None = None) -> np.ndarray:
    """The mean of each block of eight voxels, or what ``combine`` makes of them. Sides are even."""
    if combine is None:
        return halved(array, np.add) / 8
    array = combine(array[::2], array[1::2])
    array = combine(array[:, ::2], array[:, 1::2])
    return combine(array[..., ::2], array[..., 1::2])


def doubled(array: np.ndarray) -> np.ndarray:
    """Each voxel as a block of eight."""
    return array.repeat(2, 2).repeat(2, 1).repeat(2, 0)


def values_at(array: np.ndarray, step: int, indices: np.ndarray) -> np.ndarray:
    """A grid of ``step`` mm, at indices (..., 3) into that of 1 mm."""
    where = np.moveaxis((indices - (step - 1) / 2) / step, -1, 0)
    return ndimage.map_coordinates(array, where, np.float32, 1, "nearest")


def blurred(array: np.ndarray, sigma: float) -> np.ndarray:
    """Under a Gaussian. OpenCV takes a fifth of SciPy's time."""
    kernel = cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma, cv2.CV_32F)
    columns = array.reshape(len(array), -1)
    result = cv2.sepFilter2D(columns, -1, np.ones((1, 1), np.float32), kernel).reshape(array.shape)
    planes = in_parallel(lambda plane: cv2.sepFilter2D(plane, -1, kernel, kernel), result)
    for at, plane in enumerate(planes):
        result[at] = plane
    return result


def closed(mask: np.ndarray, radius: float) -> np.ndarray:
    """With its dents filled up to that radius in voxels."""
    if not mask.any():
        return mask
    margin = int(radius) + 1
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    grown = ndimage.distance_transform_edt(~np.pad(mask[box], margin)) <= radius
    filled = mask.copy()
    filled[box] |= (ndimage.distance_transform_edt(grown) > radius)[(slice(margin, -margin),) * 3]
    return filled


def signed_distance(mask: np.ndarray) -> np.ndarray:
    """Voxels from the mask's surface: positive inside, and negative outside."""
    inside, outside = in_parallel(ndimage.distance_transform_edt, (mask, ~mask))
    return np.where(mask, inside - 0.5, 0.5 - outside).astype(np.float32)
