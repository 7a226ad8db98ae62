"""A masked lesion, prepared as IBSI prescribes: resampled, rounded, re-segmented and binned."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from featurekit._core.patches import Patch


@dataclass(frozen=True, eq=False)
class Region:
    """The box around a lesion, in voxels that are as long as they are wide and high.

    ``mask`` gives the lesion's shape, and ``measured`` the part of it whose ``values`` count:
    IBSI's morphological and intensity masks. Neither is empty. ``axes`` takes an index to
    millimetres.
    """

    values: np.ndarray
    mask: np.ndarray
    measured: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, patch: Patch, voxel_mm: float, hu_range: tuple[float, float]) -> Self:
        values, mask = resample(patch, voxel_mm)
        low, high = hu_range
        measured = mask & (values >= low) & (values <= high)
        # A lesion that is wholly out of range is measured as if it were at the range's end.
        measured = measured if measured.any() else mask
        directions = np.eye(3) if patch.is_flat else patch.volume.affine[:3, :3]
        axes = voxel_mm * directions / np.linalg.norm(directions, axis=0)
        return cls(values.clip(low, high), mask, measured, axes)

    def levels(self, lowest: float, bin_width: float) -> np.ndarray:
        """Each measured voxel's bin, counted from 1 at ``lowest``, and 0 for the other voxels."""
        return np.where(self.measured, (self.values - lowest) // bin_width + 1, 0).astype(np.int64)


def resample(patch: Patch, voxel_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Whole Hounsfield units and the mask, on a grid that shares its centre with the scan's.

    A single slice stays one layer, whatever its thickness.
    """
    if patch.mask is None or not patch.mask.any():
        raise ValueError("radiomics needs a mask with at least one voxel")
    step = voxel_mm / np.array(patch.volume.spacing)  # This and what follows are in old voxels.
    if patch.is_flat:
        step[0] = 1
    shape = np.array(patch.scan_shape)
    count = np.ceil(np.round(shape / step, 4))
    origin = (shape - 1 - step * (count - 1)) / 2 - patch.start
    voxels = np.argwhere(patch.mask)
    first = np.floor((voxels.min(axis=0) - 1 - origin) / step).clip(0, count - 1)
    last = np.ceil((voxels.max(axis=0) + 1 - origin) / step).clip(0, count - 1)
    origin, size = origin + first * step, (last - first + 1).astype(int)

    def interpolate(array: np.ndarray) -> np.ndarray:
        found = ndimage.affine_transform(array, step, origin, tuple(size), float, 1, "nearest")
        return found.round(4)  # Or rounding errors would settle the many exact halves.

    mask = interpolate(patch.mask.view(np.uint8)) >= 0.5
    if not mask.any():  # It slipped between the new voxels.
        nearest = np.round((voxels.mean(axis=0) - origin) / step).clip(0, size - 1)
        mask[tuple(nearest.astype(int))] = True
    values = interpolate(patch.volume.array)
    return np.where(np.isfinite(values), values, -1000).round(), mask
