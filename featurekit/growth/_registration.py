"""Where each place of the lungs lies in another scan, and whether both show the same lungs.

Demons bring the lungs' edges and large vessels together. The pattern of the smaller vessels, which
is a person's own, then settles each place to a millimetre or so.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from skimage.feature import match_template
from skimage.registration import phase_cross_correlation

from featurekit._core.volumes import Volume
from featurekit.detection import Searched

_STEP_MM = 2
_VESSEL_HU = 500  # Above the lung. Anything denser counts alike, so contrast agent does not matter.
_BLOCK, _SEARCH = 8, 4  # In voxels: half of a block's side, and how far it may be moved.
_N_BLOCKS = 60
# In a picture of the lungs: their darkest value, and what stands for a nodule and for no scan.
_DARKEST, _NODULE, _OUT_OF_VIEW = -0.25, -0.5, 2
_SURELY_ALIGNED = 0.6  # A likeness at which no other start is tried.
#: The correlation of two blocks of vessels from which they are taken for the same place.
SAME_VESSELS = 0.4


@dataclass(frozen=True, eq=False)
class Place:
    """A ``point`` in the other scan. It ``is_sure`` if the vessels around it match."""

    point: np.ndarray
    is_sure: bool


@dataclass(frozen=True, eq=False)
class Alignment:
    """Two scans of a chest, of which the earlier has been laid over the later.

    ``shifts`` (z, y, x, 3) lead from each voxel of ``grid`` to the earlier scan, in millimetres.
    ``vessels`` and ``earlier_vessels`` are on that grid, and ``is_shared`` marks the lung there
    that both scans show.
    """

    grid: Volume
    shifts: np.ndarray
    vessels: np.ndarray
    earlier_vessels: np.ndarray
    is_shared: np.ndarray

    @classmethod
    def of(cls, earlier: Searched, later: Searched) -> Self:
        thickness = max(each.scan.spacing[0] for each in (earlier, later))
        moving, fixed = (_lung_picture(each, thickness) for each in (earlier, later))
        tried = []
        for shift in _rough_shifts(fixed, moving):
            tried.append(cls._starting_from(shift, fixed, moving))
            if tried[-1].likeness >= _SURELY_ALIGNED:
                break
        return max(tried, key=lambda alignment: alignment.likeness)

    @classmethod
    def _starting_from(cls, shift: np.ndarray, fixed: Volume, moving: Volume) -> Self:
        # SimpleITK takes 0.1 GB, and every command that writes a report imports this module.
        from featurekit.growth._demons import find_shifts, laid_over

        shifted = laid_over(moving, fixed, shift, _OUT_OF_VIEW)
        # Where the earlier scan shows nothing, the demons must find nothing to correct.
        shifted = np.where(shifted == _OUT_OF_VIEW, fixed.array, shifted)
        # Nor must they chase nodules, which may have changed.
        plain = (replace(fixed, array=own * (own >= _DARKEST)) for own in (fixed.array, shifted))
        shifts = find_shifts(*plain) + shift
        pictures = fixed.array, laid_over(moving, fixed, shifts, _OUT_OF_VIEW)
        is_lung = (np.maximum(*pictures) < 1) & (np.minimum(*pictures) >= _DARKEST)
        is_shared = ndimage.minimum_filter(is_lung, 5)
        vessels, earlier_vessels = (_vessels(picture, is_shared) for picture in pictures)
        return cls(fixed, shifts, vessels, earlier_vessels, is_shared)

    @cached_property
    def likeness(self) -> float:
        """The median correlation of the vessels, over blocks all through the lung in both scans."""
        shares = ndimage.uniform_filter(self.is_shared.astype(np.float32), 2 * _BLOCK + 1)
        centres = np.argwhere(shares[::4, ::4, ::4] > 0.5) * 4
        if not len(centres):
            return 0.0
        chosen = np.random.default_rng(0).permutation(centres)[:_N_BLOCKS]
        return float(np.median([self._best_match(centre)[1] for centre in chosen]))

    def in_earlier(self, point: np.ndarray) -> Place:
        """Where a point of the later scan lay."""
        offset, correlation = self._best_match(self.grid.to_index(point))
        is_sure = correlation >= SAME_VESSELS
        moved = point + offset * is_sure
        return Place(moved + self._shift_at(moved), is_sure)

    def in_later(self, earlier_point: np.ndarray) -> Place:
        """Where a point of the earlier scan lies now."""
        point = earlier_point - self.shifts[::8, ::8, ::8].mean(axis=(0, 1, 2))
        for _ in range(30):
            point = (point + earlier_point - self._shift_at(point)) / 2
        offset, correlation = self._best_match(self.grid.to_index(point))
        is_sure = correlation >= SAME_VESSELS
        return Place(point - offset * is_sure, is_sure)

    def _shift_at(self, point: np.ndarray) -> np.ndarray:
        where = [*np.repeat(self.grid.to_index(point)[:, None], 3, axis=1), np.arange(3)]
        return ndimage.map_coordinates(self.shifts, where, order=1, mode="nearest")

    def _best_match(self, index: np.ndarray) -> tuple[np.ndarray, float]:
        """How far the earlier vessels lie from those about an index, and their correlation."""
        block = _cube(self.vessels, index, _BLOCK)
        if not block.any():
            return np.zeros(3), 0.0
        correlations = match_template(_cube(self.earlier_vessels, index, _BLOCK + _SEARCH), block)
        best = correlations.max()
        if best <= 0:
            return np.zeros(3), 0.0
        pieces, _ = ndimage.label(correlations > 0.7 * best)
        is_peak = pieces == pieces.flat[correlations.argmax()]
        peak = ndimage.center_of_mass((correlations - 0.7 * best) * is_peak)
        return (np.array(peak[::-1]) - _SEARCH) * _STEP_MM, float(best)


def _lung_picture(searched: Searched, thickness: float) -> Volume:
    """Along the patient's axes: 0 in plain lung, near 1 in vessels, and 1 outside the lungs.

    The lung's own density is taken away, since it changes with the breath. Both scans are
    blurred to the same ``thickness`` of slices.
    """
    chest, is_lung = searched.chest, searched.lungs.array > 0
    hu = np.clip((chest.array - np.median(chest.array[is_lung])) / _VESSEL_HU, -0.2, 0.95)
    is_nodule = np.zeros(hu.shape, bool)
    for finding in searched.findings:
        voxels = np.argwhere(finding.mask) + [side.start for side in finding.box]
        indices = chest.to_index(searched.scan.to_patient(voxels)).round().astype(int)
        is_nodule[*indices.clip(0, np.subtract(hu.shape, 1)).T] = True
    hu[ndimage.binary_dilation(is_nodule)] = _NODULE
    hu[~is_lung] = 1.01
    blur = 0.4 * np.sqrt(max(thickness**2 - searched.scan.spacing[0] ** 2, 0)) / _STEP_MM
    hu = ndimage.gaussian_filter(hu, (blur, 0, 0))

    corners = chest.to_patient(np.argwhere(np.ones((2, 2, 2))) * np.subtract(hu.shape, 1))
    shape = np.round(np.ptp(corners, axis=0)[::-1] / _STEP_MM).astype(int) + 1
    grid = Volume.from_spacing(hu, (_STEP_MM,) * 3, tuple(corners.min(axis=0)))
    to_chest = np.linalg.solve(chest.affine, grid.affine)
    array = ndimage.affine_transform(hu, to_chest, 0, tuple(shape), np.float32, 1, "nearest")
    return Volume(array, grid.affine)


def _vessels(picture: np.ndarray, is_shared: np.ndarray) -> np.ndarray:
    """Each voxel of the shared lung, less the mean of the lung around it."""
    weights = is_shared.astype(np.float32)
    around = ndimage.uniform_filter(picture * weights, 7) / (
        ndimage.uniform_filter(weights, 7) + 1e-4
    )
    return (picture - around) * weights


def _rough_shifts(fixed: Volume, moving: Volume) -> Iterator[np.ndarray]:
    """From one to the other, likeliest first. Either may show only a part of the lungs.

    After the best correlation come those that join the lungs' tops, their middles and their bases.
    """
    yield _shift_by_correlation(fixed, moving)
    first, second = (each.to_patient(np.argwhere(each.array < 1)[::20]) for each in (fixed, moving))
    across = (second.mean(axis=0) - first.mean(axis=0))[:2]
    for share in (99, 50, 1):
        yield np.append(
            across, np.percentile(second[:, 2], share) - np.percentile(first[:, 2], share)
        )


def _shift_by_correlation(fixed: Volume, moving: Volume) -> np.ndarray:
    first, second = (
        ndimage.uniform_filter(each.array, 4)[2::4, 2::4, 2::4] for each in (fixed, moving)
    )
    shape = np.maximum(first.shape, second.shape)

    def padded(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, missing) for missing in shape - array.shape])

    steps, *_ = phase_cross_correlation(
        padded(second),
        padded(first),
        reference_mask=padded(np.ones(second.shape, bool)),
        moving_mask=padded(np.ones(first.shape, bool)),
        overlap_ratio=0.5,
    )
    return moving.to_patient(4 * steps) - fixed.to_patient(np.zeros(3))


def _cube(array: np.ndarray, index: np.ndarray, reach: int) -> np.ndarray:
    """The voxels within that reach of an index. Beyond the array they are 0."""
    z, y, x = np.round(index).astype(int)[:, None] + np.arange(-reach, reach + 1)
    where = np.meshgrid(z, y, x, indexing="ij")
    return ndimage.map_coordinates(array, where, order=0, mode="grid-constant")
