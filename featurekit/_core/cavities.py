"""Filling cavities, so that a hollow lesion can be found and outlined as a solid one is."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import cv2
import numpy as np

from featurekit._core.parallel import in_parallel
from featurekit._core.patches import Patch

# How far a hollow lies below its wall: from what noise can do, to a sure cavity.
_DEPTHS_HU = (120, 260)
_SOFT_TISSUE = 40
_MANY_VOXELS = 10**7  # With fewer, threads would only wait for the interpreter's lock.
_WIDEST_MM = 110  # A wider field could enclose a whole lung.


def hollows(hu: np.ndarray, is_open: np.ndarray | None = None) -> np.ndarray:
    """By how much each voxel must be raised to fill the cavities, as int16.

    A voxel is in a cavity if denser tissue encloses it in two of the three planes, or in the only
    one. So a gap in the wall, such as a bronchus makes, does not drain it. Nothing encloses the
    voxels at the edge of the array, or those that ``is_open`` marks.
    """
    hu = np.clip(hu, -1000, _SOFT_TISSUE).astype(np.int16)
    start = np.full(hu.shape, _SOFT_TISSUE, np.int16)
    if is_open is not None:
        np.copyto(start, hu, where=is_open)
    if len(hu) == 1:
        middle = highest = _levels(hu, start, (1, 2))
    else:
        each = in_parallel if hu.size > _MANY_VOXELS else map
        first, second, third = each(partial(_levels, hu, start), combinations(range(3), 2))
        lower, upper = np.minimum(first, second), np.maximum(first, second)
        middle, highest = np.clip(third, lower, upper), np.maximum(upper, third)
    result = np.zeros(hu.shape, np.int16)
    is_hollow = middle - hu > _DEPTHS_HU[0]
    shares = np.interp(middle[is_hollow] - hu[is_hollow], _DEPTHS_HU, (0, 1))
    result[is_hollow] = shares * (highest[is_hollow] - hu[is_hollow])
    return result


def without_cavities(patch: Patch) -> Patch:
    """With those filled that lie within its field."""
    array, spacing = patch.volume.array, np.array(patch.volume.spacing)
    reach = min(patch.field_mm, _WIDEST_MM) / 2 / spacing
    first = np.clip(patch.centre - reach, 0, np.subtract(array.shape, 1)).astype(int)
    box = tuple(map(slice, first, np.maximum(patch.centre + reach + 2, first + 1).astype(int)))
    filled = array.astype(np.float32)
    filled[box] += hollows(np.nan_to_num(filled[box], nan=-1000))
    return replace(patch, volume=replace(patch.volume, array=filled))


def _levels(hu: np.ndarray, start: np.ndarray, axes: tuple[int, int]) -> np.ndarray:
    """The level at which water would stand in each plane, if it ran off along these two axes.

    Twice along each is enough for it to find its way round the vessels.
    """
    levels, swapped_hu = start.copy(), _swapped(hu)
    for axis in 2 * axes:
        if axis == 2:  # A sweep along adjacent memory would take several times as long.
            levels = _swapped(_drained(_swapped(levels), swapped_hu, 1))
        else:
            _drained(levels, hu, axis)
    return levels


def _drained(levels: np.ndarray, hu: np.ndarray, axis: int) -> np.ndarray:
    """Lower the levels, in place, by letting water run to both ends of an axis."""
    for way in (1, -1):
        rows, floors = (list(each.swapaxes(0, axis)[::way]) for each in (levels, hu))
        rows[0][:] = floors[0]
        for before, row, floor in zip(rows, rows[1:], floors[1:], strict=False):
            np.minimum(row, np.maximum(before, floor), out=row)
    return levels


def _swapped(array: np.ndarray) -> np.ndarray:
    return np.stack([cv2.transpose(plane) for plane in array])
