"""Pasting lesions into whole scans, which teaches far more than the few that are there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from featurekit._core.diameter import estimate_diameter
from featurekit._core.lesions import as_lesions
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.datasets import Dataset
from featurekit.detection._chest import Chest
from featurekit.detection._grids import values_at

_NODULES = 70
_MOST_SCANS = 24  # Those into which nodules are pasted.
_MASS_MM = (30, 110)
_VESSEL_HU = -100  # In voxels of 2 mm, only a vessel of about 4 mm or more is as dense.
# A "real" nodule keeps its own densities. The others are drawn, in its shape or as an ellipsoid.
_KINDS = {"real": 0.55, "solid": 0.08, "ground glass": 0.19, "cavity": 0.14, "calcium": 0.04}
_KINDS_OF_MASS = {"solid": 0.77, "cavity": 0.18, "fatty": 0.05}
_PLACES = {"free": 0.57, "wall": 0.28, "vessel": 0.15}
_PLACES_OF_MASS = {"free": 0.15, "wall": 0.3, "apex": 0.3, "hilum": 0.25}


@dataclass(frozen=True, eq=False)
class Pasted:
    """A lesion in its new place: ``mask`` marks it in ``scan.array[box]``.

    ``hu`` is the density of its core.
    """

    point: np.ndarray
    diameter: float
    box: tuple[slice, ...]
    mask: np.ndarray
    hu: float
    kind: str
    place: str


@dataclass(frozen=True, eq=False)
class _Plan:
    """A lesion that is yet to be pasted. Without a ``source`` it is an ellipsoid."""

    source: Patch | None
    diameter: float
    kind: str
    place: str

    @classmethod
    def drawn(cls, source: Patch, is_mass: bool, rng: np.random.Generator) -> Self:
        kind = _choose(_KINDS_OF_MASS if is_mass else _KINDS, rng)
        if is_mass:
            diameter = rng.uniform(*_MASS_MM)
        elif kind == "real":
            diameter = max(4, estimate_diameter(source) * rng.uniform(0.8, 1.15))
        else:
            diameter = np.exp(rng.uniform(np.log(7 if kind == "cavity" else 5), np.log(30)))
        is_ellipsoid = kind != "real" and rng.random() < 0.4
        place = _choose(_PLACES_OF_MASS if is_mass else _PLACES, rng)
        return cls(None if is_ellipsoid else source, diameter, kind, place)


@dataclass(frozen=True, eq=False)
class _Spots:
    """Points in a chest's airy lung, with their millimetres from its edge and from a vessel."""

    points: np.ndarray
    depths: np.ndarray
    to_vessel: np.ndarray

    @classmethod
    def drawn(cls, chest: Chest, rng: np.random.Generator) -> Self:
        voxels = rng.permutation(np.argwhere(chest.air))[:30_000]
        points = chest.coarse.to_patient(voxels)
        vessels = np.argwhere((chest.coarse.array > _VESSEL_HU) & (chest.depth > 3))
        to_vessel, _ = KDTree(chest.coarse.to_patient(vessels)).query(points)
        return cls(points, chest.depth[*voxels.T], to_vessel)


def dealt(nodules: Dataset | None, n_scans: int) -> list[list[Patch]]:
    """For each scan, the nodules to paste. No patient's go to two, so a held-out scan is unseen."""
    shares: list[list[Patch]] = [[] for _ in range(n_scans)]
    if nodules is None:
        return shares
    lesions = as_lesions(nodules.images, "Pasting")
    if not all(lesion.has_mask for lesion in lesions):
        raise ValueError("each nodule to paste needs a mask")
    patients = pd.factorize(nodules.paths if nodules.groups is None else nodules.groups)[0]
    for lesion, patient in zip(lesions, patients, strict=True):
        if not lesion.is_flat:
            shares[patient % min(n_scans, _MOST_SCANS)].append(lesion.patch())
    return shares


def with_nodules(
    scan: Volume,
    chest: Chest,
    nodules: Sequence[Patch],
    taken: np.ndarray,
    rng: np.random.Generator,
    n_masses: int = 4,
) -> tuple[Volume, list[Pasted]]:
    """A copy of ``scan`` with masses and nodules of every kind, made from ``nodules``.

    None touches another, or the balls (x, y, z, radius) in ``taken``.
    """
    scan, pasted = replace(scan, array=scan.array.astype(np.float32)), list[Pasted]()
    spots = _Spots.drawn(chest, rng)
    order = np.resize(rng.permutation(len(nodules)), n_masses + _NODULES).tolist()
    for at, source in enumerate(order):
        plan = _Plan.drawn(nodules[source], at < n_masses, rng)
        radius = plan.diameter / 2
        fitting = spots.points[_suit(plan, spots, rng)][:500]
        gaps = np.linalg.norm(fitting[:, None] - taken[:, :3], axis=2) - taken[:, 3] - radius
        for point in fitting[(gaps > 10).all(axis=1)][:3]:
            lesion = _paste(scan, chest, plan, point, rng)
            if lesion:
                pasted.append(lesion)
                taken = np.vstack([taken, [*point, radius]])
                break
    return scan, pasted


def _choose(chances: dict[str, float], rng: np.random.Generator) -> str:
    return str(rng.choice(list(chances), p=list(chances.values())))


def _suit(plan: _Plan, spots: _Spots, rng: np.random.Generator) -> np.ndarray:
    """Which of the spots may be the lesion's centre."""
    radius, points, depths = plan.diameter / 2, spots.points, spots.depths
    if plan.place == "vessel":
        return (depths > radius) & (np.abs(spots.to_vessel - radius * rng.uniform(0.4, 1)) <= 1.2)
    if plan.place == "free":
        return depths > min(radius + 1, 30)
    if plan.place == "apex":
        return (points[:, 2] > points[:, 2].max() - 0.6 * radius - 15) & (depths > 0.25 * radius)
    is_deep_enough = np.abs(depths - min(radius * rng.uniform(0.3, 0.8), 28)) <= 1.2
    if plan.place == "hilum":
        offsets = (points - points.mean(axis=0)) * (1, 1.5, 1.5)
        return is_deep_enough & (np.linalg.norm(offsets, axis=1) < 75)
    return is_deep_enough


def _paste(
    scan: Volume, chest: Chest, plan: _Plan, point: np.ndarray, rng: np.random.Generator
) -> Pasted | None:
    """Put the lesion into the scan's own array, if it has room there."""
    centre, spacing = scan.to_index(point), np.array(scan.spacing)
    half = (0.62 * plan.diameter + 3) / spacing
    start = np.maximum(centre - half, 0).astype(int)
    box = tuple(map(slice, start, np.ceil(centre + half + 1).astype(int)))
    old = scan.array[box]
    indices = np.moveaxis(np.indices(old.shape, np.float32), 0, -1) + start.astype(np.float32)

    # Small lesions are sampled through the whole thickness of each slice.
    heights = (-1 / 3, 0, 1 / 3) if spacing[0] > 1.3 and plan.diameter < _MASS_MM[0] else (0,)
    turn = Rotation.from_rotvec([rng.uniform(0, 2 * np.pi), 0, 0])
    if plan.kind != "real":
        turn = Rotation.random(rng=rng)
    matrix = turn.as_matrix() * rng.choice([-1, 1], 3)
    offsets = np.stack([(indices - centre + (dz, 0, 0)) * spacing @ matrix for dz in heights])
    depths = _depths(plan, offsets, rng)

    is_inside = np.mean(depths > 0, axis=0) > 0.5
    in_lung = values_at(chest.depth, 2, chest.fine.to_index(scan.to_patient(indices[is_inside])))
    mask = is_inside.copy()
    mask[is_inside] = in_lung > -1
    if mask.sum() < 3 or np.mean(old[mask] < -500) < 0.7:  # It would be lost in what is there.
        return None
    if plan.kind == "real":
        _copy(old, plan, offsets)
    else:
        # It stays in its lung, and meets the wall without a dark rim.
        room = np.ones(old.shape, bool)
        room[is_inside] = in_lung > -4
        _draw(old, plan, np.where(room, depths, -9), spacing, rng)
    diameter = estimate_diameter(Patch.around(Volume(old, scan.affine), mask=mask))
    middle = scan.to_patient(indices[mask].mean(axis=0, dtype=float))
    return Pasted(middle, diameter, box, mask, np.percentile(old[mask], 75), plan.kind, plan.place)


def _sampled(plan: _Plan, array: np.ndarray, offsets: np.ndarray, mode: str) -> np.ndarray:
    """An array on the grid of the source, at offsets in mm from the new lesion's centre."""
    assert plan.source is not None
    where = plan.source.indices(offsets * (estimate_diameter(plan.source) / plan.diameter))
    return ndimage.map_coordinates(array, np.moveaxis(where, -1, 0), np.float32, 1, mode)


def _depths(plan: _Plan, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How many millimetres inside the lesion's edge each offset lies."""
    if plan.source is None:
        stretches = np.r_[1, rng.uniform(1, 1.3, 2)]
        return plan.diameter / 2 - np.linalg.norm(offsets * stretches, axis=-1)
    assert plan.source.mask is not None
    mask, spacing = np.pad(plan.source.mask, 1), plan.source.volume.spacing
    inside, outside = (ndimage.distance_transform_edt(part, spacing) for part in (mask, ~mask))
    depths = (inside - outside)[1:-1, 1:-1, 1:-1]
    depths -= np.sign(depths) * min(spacing) / 2
    zoom = plan.diameter / estimate_diameter(plan.source)
    # Beyond the source's own crop there is nothing.
    return (_sampled(plan, depths + 99, offsets, "grid-constant") - 99) * zoom


def _copy(old: np.ndarray, plan: _Plan, offsets: np.ndarray) -> None:
    """Raise the scan to the source's densities, under its softened mask."""
    assert plan.source is not None
    widened = ndimage.binary_dilation(plan.source.mask, np.ones((3, 3, 3))).astype(np.float32)
    weight = _sampled(plan, ndimage.gaussian_filter(widened, 0.5), offsets, "grid-constant")
    new = _sampled(plan, plan.source.volume.array, offsets, "nearest")
    old += weight.mean(axis=0) * np.maximum(new.mean(axis=0) - old, 0)


def _draw(
    old: np.ndarray, plan: _Plan, depths: np.ndarray, spacing: np.ndarray, rng: np.random.Generator
) -> None:
    """Draw a lesion of its kind, with a blurred edge and some texture."""
    blur_mm = rng.uniform(0.3, 0.8) * (1.6 if plan.kind == "ground glass" else 1)

    def share(depth_mm: float) -> np.ndarray:
        ramp_mm = max(spacing[1], spacing[0] / len(depths))
        sharp = np.clip((depths - depth_mm) / ramp_mm + 0.5, 0, 1).mean(axis=0)
        return ndimage.gaussian_filter(sharp, blur_mm / spacing)

    noise = ndimage.gaussian_filter(rng.standard_normal(old.shape), (0, 0.6, 0.6))
    noise *= rng.uniform(5, 35) / noise.std()
    weight, tissue = share(0), rng.uniform(10, 70)
    if plan.kind == "fatty":
        tissue = rng.uniform(-110, 10)
    elif plan.kind == "ground glass":  # Vessels still show through it.
        weight *= rng.uniform(0.14, 0.45)
        if rng.random() < 0.25:
            weight = np.maximum(weight, share(plan.diameter * rng.uniform(0.2, 0.35)))
    elif plan.kind == "calcium":
        tissue = rng.uniform(300, 1200)
    elif plan.kind == "cavity" and rng.random() < 0.5:  # A real wall is thin in places.
        lumps = ndimage.gaussian_filter(rng.standard_normal(old.shape), 2 / spacing)
        weight *= np.clip(0.9 + 0.2 * lumps / lumps.std(), 0.4, 1)
    old += weight * np.where(old < 150, tissue + noise - old, 0)
    if plan.kind == "cavity":
        wall_mm = np.exp(rng.uniform(np.log(1), np.log(max(0.22 * plan.diameter, 1.5))))
        old += share(wall_mm) * (rng.uniform(-1000, -880) + noise - old) * (old < 150)


def rescanned(scan: Volume, rng: np.random.Generator) -> Volume:
    """As another scanner might show it: with thicker slices, a sharper kernel or a lower dose."""
    array, affine = scan.array.astype(np.float32), scan.affine.copy()
    merged = int(rng.choice([1, 1, 2.6, 5.1]) / scan.spacing[0])
    if merged > 1:
        array = array[: len(array) // merged * merged].reshape(-1, merged, *array.shape[1:]).mean(1)
        affine[:3, 3] += affine[:3, 0] * (merged - 1) / 2
        affine[:3, 0] *= merged
    sharpening = rng.uniform(0.5, 1.5) * (rng.random() < 0.4)
    noise = rng.uniform(10, 120) * (rng.random() < 0.6)
    grain = rng.uniform(0.2, 0.8)  # In pixels. Real noise is shared between neighbours.
    for plane in array:
        plane += sharpening * (plane - cv2.GaussianBlur(plane, (0, 0), 1))
        if noise:
            drawn = cv2.GaussianBlur(rng.standard_normal(plane.shape, np.float32), (0, 0), grain)
            plane += drawn * (noise / drawn.std())
    return Volume(array, affine)
