"""Pasting real nodules into whole scans, which teaches far more than the few that are there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from featurekit._core.diameter import estimate_diameter
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest, values_at

_NODULES, _MASSES = 60, 4
_MASS_MM = (30, 90)


@dataclass(frozen=True, eq=False)
class Pasted:
    """A nodule in its new place: ``mask`` marks it in ``scan.array[box]``.

    ``source`` is its place among the nodules, and ``hu`` the density of its core.
    """

    point: np.ndarray
    diameter: float
    box: tuple[slice, ...]
    mask: np.ndarray
    source: int
    hu: float
    is_on_wall: bool


def with_nodules(
    scan: Volume,
    chest: Chest,
    nodules: Sequence[Patch],
    taken: np.ndarray,
    rng: np.random.Generator,
    as_masses: bool = False,
) -> tuple[Volume, list[Pasted]]:
    """A copy of ``scan`` with some of the ``nodules``, or with masses in their shapes.

    None touches another, or the balls (x, y, z, radius) in ``taken``.
    """
    scan, pasted = replace(scan, array=scan.array.astype(np.float32)), list[Pasted]()
    lung = np.argwhere(chest.depth > 0)
    depths = chest.depth[*lung.T]
    for source in np.resize(rng.permutation(len(nodules)), _MASSES if as_masses else _NODULES):
        patch, own = nodules[source], estimate_diameter(nodules[source])
        diameter = rng.uniform(*_MASS_MM) if as_masses else max(4, own * rng.uniform(0.8, 1.15))
        is_on_wall = rng.random() < (0.8 if as_masses else 0.3)
        depth = diameter / 2 * (rng.uniform(0.25, 0.8) if is_on_wall else 1)
        fits = np.abs(depths - depth) <= 1.2 if is_on_wall else depths > depth + 1
        points = chest.fine.to_patient(
            2 * rng.permutation(lung[fits][:: fits.sum() // 500 + 1]) + 0.5
        )
        gaps = np.linalg.norm(points[:, None] - taken[:, :3], axis=2) - taken[:, 3] - diameter / 2
        if len(free := points[(gaps > 10).all(axis=1)]):
            found = _paste(scan, chest, patch, free[0], diameter / own, rng, as_masses)
            if found is not None:
                pasted.append(Pasted(*found[:4], int(source), found[4], is_on_wall))
                taken = np.vstack([taken, [*free[0], diameter / 2]])
    return scan, pasted


def _paste(
    scan: Volume,
    chest: Chest,
    patch: Patch,
    point: np.ndarray,
    zoom: float,
    rng: np.random.Generator,
    as_mass: bool,
) -> tuple[np.ndarray, float, tuple[slice, ...], np.ndarray, float] | None:
    """Raise the scan to the nodule's densities, under its softened mask."""
    assert patch.mask is not None
    centre, spacing = scan.to_index(point), np.array(scan.spacing)
    half = (0.7 * zoom * estimate_diameter(patch) + 3) / spacing
    start = np.maximum(centre - half, 0).astype(int)
    box = tuple(map(slice, start, np.ceil(centre + half + 1).astype(int)))
    old = scan.array[box]
    indices = np.moveaxis(np.indices(old.shape), 0, -1) + start
    turn = Rotation.from_rotvec([rng.uniform(0, 2 * np.pi), 0, 0])
    turn = Rotation.random(rng=rng) if as_mass else turn
    matrix = turn.as_matrix() * rng.choice([-1, 1], 3) / zoom

    def sampled(array: np.ndarray, mode: str) -> np.ndarray:
        """Through the whole thickness of each slice."""
        parts = []
        for dz in (-1 / 3, 0, 1 / 3) if spacing[0] > 1.3 * zoom * patch.volume.spacing[0] else (0,):
            where = patch.indices((indices - centre + (dz, 0, 0)) * spacing @ matrix)
            parts.append(
                ndimage.map_coordinates(array, np.moveaxis(where, -1, 0), np.float32, 1, mode)
            )
        return np.mean(parts, axis=0)

    share = sampled(patch.mask.astype(np.float32), "grid-constant")
    depth = values_at(chest.depth, 2, chest.fine.to_index(scan.to_patient(indices)))
    mask = (share > 0.5) & (depth > -1)
    if mask.sum() < 3:
        return None
    if as_mass:  # Enlarged, its edge would be blurred and its noise would be lumps.
        weight = ndimage.gaussian_filter(mask.astype(np.float32), rng.uniform(0.6, 1.5) / spacing)
        noise = ndimage.gaussian_filter(rng.standard_normal(old.shape), (0, 0.6, 0.6))
        new = rng.uniform(10, 70) + rng.uniform(10, 40) * noise / noise.std()
        old += weight * np.where(old < 150, new - old, 0)
    else:
        widened = ndimage.binary_dilation(patch.mask, np.ones((3, 3, 3))).astype(np.float32)
        weight = sampled(ndimage.gaussian_filter(widened, 0.5), "grid-constant")
        new = sampled(patch.volume.array, "nearest")
        if rng.random() < 0.15:  # Ground glass is rare among the nodules, and is easily missed.
            new = -850 + (new + 850) * min(1, rng.uniform(180, 450) / (np.median(new[mask]) + 850))
        old += weight * np.maximum(new - old, 0)
    found = Patch.around(Volume(old, scan.affine), mask=mask)
    middle = scan.to_patient(indices[mask].mean(axis=0))
    return middle, estimate_diameter(found), box, mask, float(np.percentile(old[mask], 75))


def rescanned(scan: Volume, rng: np.random.Generator) -> Volume:
    """As another scanner might have shown it: perhaps with thicker slices, or a sharper kernel."""
    array, affine = scan.array.astype(np.float32), scan.affine.copy()
    if (merged := int(rng.choice([1, 2.6, 5.1]) / scan.spacing[0])) > 1:
        array = array[: len(array) // merged * merged].reshape(-1, merged, *array.shape[1:]).mean(1)
        affine[:3, 3] += affine[:3, 0] * (merged - 1) / 2
        affine[:3, 0] *= merged
    if rng.random() < 0.5:
        gain, noise = rng.uniform(0.5, 1.5), rng.uniform(10, 50)
        for plane in array:
            plane += gain * (plane - ndimage.gaussian_filter(plane, 1))
            plane += noise * rng.standard_normal(plane.shape, np.float32)
    return Volume(array, affine)
