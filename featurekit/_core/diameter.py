"""How far a lesion reaches from its centre: rays in the axial plane, and its diameter."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import pdist

from featurekit._core.directions import on_circle
from featurekit._core.patches import FIELD_MM, Patch
from featurekit._core.percentiles import median, percentiles
from featurekit._core.volumes import Volume

# A multiple of four, so that turns by a right angle and mirror images only reorder the rays.
_DIRECTIONS = on_circle(64)

_WIDEST_MM = 145  # The widest lesion that a point alone can be found to have.
_STEP_MM = 0.25
_CORE_MM = 1.5
_NEAR_MM = FIELD_MM / 2
# Hounsfield units: air is below the first, lung below the second, and solid tissue above the third.
_AIR, _LUNG, _SOLID = -900, -700, -300
_SOFT_TISSUE = 100  # A denser core is calcified, and its edge is still that of soft tissue.
_FAINTEST = 50  # The least by which a lesion is denser than its lung.
_EDGE = 0.4  # Of the way from lung to core. Readers draw a little outside the half-way line.
_VESSEL_RAYS = 5  # What fewer neighbouring rays reach is a vessel or a spicule.


@dataclass(frozen=True, eq=False)
class Rays:
    """Hounsfield units on rays from a lesion's centre. `cast` lays 64 in the axial plane.

    ``values`` is (ray, step), and ``distances`` has each step's millimetres from the centre.
    """

    distances: np.ndarray
    values: np.ndarray

    @classmethod
    def cast(cls, patch: Patch, distances: np.ndarray) -> Self:
        values = patch.sample(_DIRECTIONS[:, None] * distances[:, None])
        return cls(distances, np.where(np.isfinite(values), values, -1000).astype(float))

    def within(self, distance: float) -> np.ndarray:
        """The values up to ``distance`` from the centre."""
        return self.values[:, self.distances <= distance]

    def first_below(self, level: float) -> np.ndarray:
        """The distance at which each ray first falls below ``level``: infinite if it never does."""
        below = self.values < level
        rays, after = np.arange(len(below)), below.argmax(axis=1)
        before = np.maximum(after - 1, 0)
        high, low = self.values[rays, before], self.values[rays, after]
        share = np.divide(high - level, high - low, out=np.zeros(len(rays)), where=high > low)
        found = self.distances[before] + share * (self.distances[after] - self.distances[before])
        return np.where(below.any(axis=1), found, np.inf)


def outline(radii: np.ndarray) -> np.ndarray:
    """The points, in millimetres from the centre, that lie at ``radii`` along the rays."""
    return _DIRECTIONS[:, 1:] * radii[:, None]


def lesion_radii(rays: Rays) -> np.ndarray:
    """The distance to the lesion's edge on each ray, leaving out vessels and the chest wall."""
    lung = min(median(rays.within(_NEAR_MM).min(axis=1)), _LUNG)
    rays = fill_cavity(rays)
    core = min(median(rays.within(_CORE_MM)), _SOFT_TISSUE)
    radii = rays.first_below(lung + _EDGE * max(core - lung, _FAINTEST))
    ended = radii[np.isfinite(radii)]
    if not ended.size:
        return np.full_like(radii, rays.distances[-1])
    # In a wide field, rays also end in the air beyond the chest wall.
    ended = ended[ended <= max(_NEAR_MM, 3 * percentiles(ended, (20,)).item())]
    inside = radii <= 2 * median(ended)
    radii = np.where(inside, radii, median(radii[inside]))
    return ndimage.grey_opening(radii, _VESSEL_RAYS, mode="wrap")


def fill_cavity(rays: Rays) -> Rays:
    """Where the centre is air with solid tissue all round it, make that air solid."""
    if median(rays.within(_CORE_MM)) > _AIR:
        return rays
    solid = rays.values > _SOLID
    if solid.any(axis=1).mean() < 0.9:
        return rays
    cavity = ~np.logical_or.accumulate(solid, axis=1) & solid.any(axis=1, keepdims=True)
    return Rays(rays.distances, np.where(cavity, 0, rays.values))


def estimate_diameter(patch: Patch) -> float:
    """The lesion's largest axial diameter in millimetres: its mask's, else the image's.

    Without a mask it is measured in the plane of the centre, and is no less than a pixel and no
    more than the patch's field.

    Examples
    --------
    >>> disc = np.hypot(*np.ogrid[-50:51, -50:51]) <= 12
    >>> scan = Volume.from_spacing(np.where(disc, 40, -850)[None], (1, 0.5, 0.5))
    >>> round(estimate_diameter(Patch.around(scan)))
    12
    """
    if patch.mask is not None and patch.mask.any():
        return _mask_diameter(patch.mask, patch.volume.spacing[1:])
    rays = Rays.cast(patch, np.arange(0, patch.field_mm / 2, _STEP_MM))
    return float(max(pdist(outline(lesion_radii(rays))).max(), min(patch.volume.spacing[1:])))


def around_point(volume: Volume, centre: np.ndarray) -> Patch:
    """The patch about an index, widened if the lesion there looks large."""
    if estimate_diameter(usual := Patch.around(volume, centre)) < FIELD_MM / 3:
        return usual
    estimate = estimate_diameter(Patch.around(volume, centre, width_mm=_WIDEST_MM))
    # The estimate falls short for a large tumour, which merges with the hilum or the wall.
    width_mm = float(np.interp(estimate, (0, 34, 60, _WIDEST_MM), (0, 40, 90, 190)))
    return Patch.around(volume, centre, width_mm=width_mm)


def _mask_diameter(mask: np.ndarray, spacing: tuple[float, ...]) -> float:
    """The longest line in any slice between the middles of two pixels' sides."""
    sides = np.array([(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)])
    longest = 0.0
    for plane in mask[mask.any(axis=(1, 2))]:
        rows = np.flatnonzero(plane.any(axis=1))
        first, last = plane[rows].argmax(axis=1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(1)
        ends = np.column_stack([np.tile(rows, 2), np.concatenate([first, last])])
        longest = max(longest, pdist((ends[:, None] + sides).reshape(-1, 2) * spacing).max())
    return float(longest)
