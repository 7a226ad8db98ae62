"""The part of a scan around its lungs, on an even grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from featurekit._core.cavities import hollows
from featurekit._core.parallel import in_parallel
from featurekit._core.volumes import Volume
from featurekit.detection._grids import (
    blurred,
    closed,
    doubled,
    halved,
    halved_grid,
    on_grid,
    resampled,
    signed_distance,
)
from featurekit.detection._lungs import LEFT, RIGHT, SIDES, Lungs

LITRE = 1e6 / 8  # In voxels of 2 mm.
_AIR_HU = -450  # Half of the way from lung to the chest wall.
_EMPTY_HU, _DENSE_HU, _SOLID_HU = -1000, -500, -250
_MARGIN_MM = 36
_LIKELY = 0.65  # A share of lung.
_SURE = 0.9  # Of a side.
_NONE_FOUND = "no lungs were found with a body around them"


class NoLungs(ValueError):
    """A sound scan that shows no lungs."""


@dataclass(frozen=True, eq=False)
class Chest:
    """``fine`` has voxels of 1 mm. ``coarse`` and the masks have one for each block of eight.

    ``air`` marks the lung that holds some air. ``sides`` is `RIGHT` or `LEFT` in all of the lungs,
    with their vessels and their disease. ``thickness`` is that of the scan's own slices.
    """

    fine: Volume
    coarse: Volume
    air: np.ndarray
    sides: np.ndarray
    lungs: Lungs
    thickness: float

    @classmethod
    def of(cls, scan: Volume, lungs: Lungs) -> Self:
        """Where a lung holds air, the scan's own densities settle its edge."""
        fine = resampled(scan, 1, *_box(scan, lungs.shares))
        coarse = halved_grid(fine)
        shares, hu = on_grid(lungs.shares, coarse), coarse.array
        least_share = 0.5 if lungs.are_given else 0.2
        air = (shares > least_share) & (hu < _AIR_HU)
        air |= (shares > 0.9) & (hu < _SOLID_HU)
        if air.sum() < 0.1 * LITRE:
            raise NoLungs(_NONE_FOUND)
        inside = (shares > 0.5) | ((shares > least_share) & (hu < _SOLID_HU) & (hu > _EMPTY_HU))
        air &= inside
        sides = np.where(on_grid(lungs.leftness, coarse) > 0.5, LEFT, RIGHT) * inside
        return cls(fine, coarse, air, sides.astype(np.uint8), lungs, scan.spacing[0])

    @cached_property
    def depth(self) -> np.ndarray:
        """Millimetres inside the lung that holds air, whose dents by nodules are closed.

        Outside it is negative.
        """
        filled = in_parallel(lambda side: closed(self.air & (self.sides == side), 12 / 2), SIDES)
        return signed_distance(np.logical_or(*filled)) * 2

    @cached_property
    def wide_depth(self) -> np.ndarray:
        """The same in voxels of 4 mm, for the lungs with what is likely to be a mass in them."""
        inside = self.air | (on_grid(self.lungs.shares, self.coarse) > _LIKELY)
        return signed_distance(halved(inside.astype(np.float32)) > 0.4) * 4

    @cached_property
    def dense(self) -> np.ndarray:
        """The lung in which a nodule would not stand out. Vessels are too thin to count."""
        is_dense = (blurred(self.coarse.array, 0.7) > _DENSE_HU) & (self.sides > 0)
        cores = ndimage.minimum_filter(is_dense, 7)
        return is_dense & ndimage.maximum_filter(cores, 11)

    @cached_property
    def hollows(self) -> np.ndarray:
        """What fills the cavities in the lungs, on the fine grid."""
        hu = blurred(self.fine.array, 0.5)
        is_inside = (self.sides > 0) | (self.depth > -2)
        # The lungs are no cavities: they are open at their surface, unless a wall lies there.
        highest = halved(hu, np.maximum)
        pieces, _ = ndimage.label(self.air & (highest < np.median(highest[self.air]) + 120))
        sizes = np.bincount(pieces.ravel())
        is_open = (sizes > sizes[1:].max() / 4)[pieces] & (pieces > 0) & (self.depth < 6)
        return hollows(hu, doubled(is_open)) * doubled(is_inside)

    def side(self, points: np.ndarray) -> str:
        """``"right"`` or ``"left"`` for the points (n, 3) of a finding, or ``""`` if unsure.

        A header that turns a chest upside down may well have mirrored it too.
        """
        chance = self.lungs.chance_of_left(points)
        if self.lungs.pose.is_upside_down or 1 - _SURE < chance < _SURE:
            return ""
        return SIDES[LEFT if chance > 0.5 else RIGHT]

    def third(self, point: np.ndarray) -> str:
        """A point's third of its lung's height, or ``""`` if that is cut off. It is no lobe."""
        is_left = self.lungs.chance_of_left(point[None]) > 0.5
        areas = (self.sides == (LEFT if is_left else RIGHT)).sum(axis=(1, 2))
        if not areas.any() or max(areas[0], areas[-1]) > areas.max() / 4:
            return ""
        lowest, highest = np.flatnonzero(areas)[[0, -1]]
        share = (self.coarse.to_index(point)[0] - lowest) / (highest - lowest + 1)
        thirds = ["lower", "middle", "upper"][:: -1 if self.lungs.pose.is_upside_down else 1]
        return thirds[int(np.clip(3 * share, 0, 2))]


def _box(scan: Volume, shares: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The first voxel of the fine grid, in millimetres from the scan's corner, and its shape.

    The grid is laid out from the lungs' own centre, so it does not move when a scan is cropped.
    Each side can be halved twice.
    """
    indices = np.argwhere(shares.array > 0.5)
    if not len(indices):
        raise NoLungs(_NONE_FOUND)

    def in_mm(index: np.typing.ArrayLike) -> np.ndarray:
        return (scan.to_index(shares.to_patient(index)) + 0.5) * scan.spacing

    centre = in_mm(ndimage.center_of_mass(shares.array))
    first = np.maximum(in_mm(indices.min(axis=0)) - _MARGIN_MM, 0)
    last = np.minimum(
        in_mm(indices.max(axis=0)) + _MARGIN_MM, scan.array.shape * np.array(scan.spacing)
    )
    before, after = np.ceil((centre - first) / 4), np.ceil((last - centre) / 4)
    return centre - 4 * before, 4 * (before + after).astype(int)
