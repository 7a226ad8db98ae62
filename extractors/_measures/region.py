"""A masked lesion, prepared as IBSI prescribes: resampled, rounded, re-segmented and binned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from featurekit._core.patches import Patch
from featurekit.extractors._measures.matrices import Neighbours

_FILTERED_BINS = 32


@dataclass(frozen=True, eq=False)
class Region:
    """The box around a lesion.

    ``mask`` gives the lesion's shape, and ``measured`` the part of it whose ``values`` count:
    IBSI's morphological and intensity masks. Neither is empty. ``axes`` takes an index to
    millimetres. A filtered image has no ``hu_range``. Its grey levels are ``n_bins`` in number, if
    that is given, and else ``bin_width`` wide.
    """

    values: np.ndarray
    mask: np.ndarray
    measured: np.ndarray
    axes: np.ndarray
    hu_range: tuple[float, float] | None
    bin_width: float
    n_bins: int | None

    @classmethod
    def of(
        cls,
        patch: Patch,
        voxel_mm: float | None,
        hu_range: tuple[float, float],
        bin_width: float,
        n_bins: int | None = None,
        margin_mm: float = 0,
        is_cubic: bool = False,
    ) -> Self:
        """With ``margin_mm`` of the scan on each side of the mask, as far as the patch goes."""
        values, mask = resample(patch, voxel_mm, margin_mm, is_cubic)
        low, high = hu_range
        measured = mask & (values >= low) & (values <= high)
        # A lesion that is wholly out of range is measured as if it were at the range's end.
        measured = measured if measured.any() else mask
        directions = np.eye(3) if patch.is_flat else patch.volume.affine[:3, :3]
        axes = voxel_sides(patch, voxel_mm) * directions / np.linalg.norm(directions, axis=0)
        return cls(values, mask, measured, axes, hu_range, bin_width, n_bins)

    def filtered(self, values: np.ndarray) -> Self:
        """The same masks on a filter's response, whose values have no fixed scale."""
        return replace(self, values=values, hu_range=None, n_bins=self.n_bins or _FILTERED_BINS)

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """The least box that holds the mask."""
        return ndimage.find_objects(self.mask.view(np.uint8))[0]

    @cached_property
    def voxels(self) -> np.ndarray:
        """The measured voxels' indices into ``box``, (3, n)."""
        return np.array(self.measured[self.box].nonzero())

    @cached_property
    def inside(self) -> np.ndarray:
        """Their values, (n,)."""
        values = self.values[self.box][self.measured[self.box]]
        return values if self.hu_range is None else values.clip(*self.hu_range)

    @cached_property
    def bins(self) -> np.ndarray:
        """Their grey levels, from 1."""
        if self.n_bins is None and self.hu_range is not None:
            return ((self.inside - self.hu_range[0]) // self.bin_width).astype(np.int32) + 1
        return equal_bins(self.inside, self.n_bins or _FILTERED_BINS)

    @cached_property
    def levels(self) -> np.ndarray:
        """The same in ``box``, with a border of one voxel. All that is not measured is 0."""
        levels = np.zeros(np.add(self.mask[self.box].shape, 2), np.int32)
        levels[1:-1, 1:-1, 1:-1][self.measured[self.box]] = self.bins
        return levels

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours.of(self.levels, self.is_flat)

    @property
    def is_flat(self) -> bool:
        return len(self.values) == 1


def equal_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Levels from 1 to ``n_bins``, of equal width between the lowest value and the highest."""
    above = values - values.min()
    return np.minimum((n_bins * above / (above.max() or 1)).astype(np.int32) + 1, n_bins)


def voxel_sides(patch: Patch, voxel_mm: float | None) -> np.ndarray:
    """In millimetres, after resampling. A single slice's own thickness never counts."""
    if voxel_mm is not None:
        return np.full(3, float(voxel_mm))
    return np.array(patch.volume.spacing)[[1 if patch.is_flat else 0, 1, 2]]


def resample(
    patch: Patch, voxel_mm: float | None, margin_mm: float = 0, is_cubic: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Whole Hounsfield units and the mask, on a grid that shares its centre with the scan's.

    A single slice stays one layer, whatever its thickness. Where the mask is thinner than a new
    voxel, the grid is moved to pass through it.
    """
    if patch.mask is None or not patch.mask.any():
        raise ValueError("radiomics needs a mask with at least one voxel")
    spacing = np.array(patch.volume.spacing)
    step = voxel_sides(patch, voxel_mm) / spacing  # This and what follows are in old voxels.
    if patch.is_flat:
        step[0] = 1
    shape = np.array(patch.scan_shape)
    count = np.ceil(np.round(shape / step, 4))
    origin = (shape - 1 - step * (count - 1)) / 2 - patch.start
    box = ndimage.find_objects(patch.mask.view(np.uint8))[0]
    low, high = np.array([(side.start - 1, side.stop) for side in box]).T
    is_thin = high - low - 1 < step.round(4)
    origin += is_thin * (((low + high) / 2 - origin + step / 2) % step - step / 2)
    low = np.maximum(low - margin_mm / spacing, -1)
    high = np.minimum(high + margin_mm / spacing, patch.mask.shape)
    first = np.floor((low - origin) / step).clip(0, count - 1)
    last = np.ceil((high - origin) / step).clip(0, count - 1)
    origin, size = origin + first * step, (last - first + 1).astype(int)

    places = [start + by * np.arange(n) for start, by, n in zip(origin, step, size, strict=True)]
    # Rounding errors must not settle the many exact halves.
    mask = _linear(patch.mask, places) >= 0.49995
    if not mask.any():  # It slipped between the new voxels.
        nearest = np.round((np.argwhere(patch.mask) - origin) / step).clip(0, size - 1)
        mask[tuple(nearest.astype(int).T)] = True
    if is_cubic:  # A spline would spread one missing value over the whole patch.
        known = _known(patch.volume.array)
        values = ndimage.affine_transform(known, step, origin, tuple(size), float, 3, "nearest")
    else:
        values = _known(_linear(patch.volume.array, places))
    return values.round(4).round(), mask


def _known(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, -1000)


def _linear(array: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
    """The values at each axis's ``places``. An axis at a time is far sooner than SciPy's way."""
    places = [
        np.minimum(np.maximum(at, 0), n - 1) for at, n in zip(places, array.shape, strict=True)
    ]
    array = array[tuple(slice(int(at[0]), int(at[-1]) + 2) for at in places)].astype(float)
    for axis, at in enumerate(places):
        below = at.astype(int)
        share, below = (at - below).reshape(-1, *[1] * (2 - axis)), below - below[0]
        lower, upper = array.take(below, axis), array.take(below + 1, axis, mode="clip")
        upper -= lower
        upper *= share
        array = np.add(lower, upper, out=upper)
    return array
