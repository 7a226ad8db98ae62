"""Pasting real nodules into whole scans, which teaches far more than the few that are there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial.transform import Rotation

from featurekit._core.diameter import estimate_diameter
from featurekit._core.lesions import as_lesions
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.datasets import Dataset
from featurekit.detection._chest import Chest, halved, values_at

_NODULES = 70
_MOST_SCANS = 24  # Those into which nodules are pasted.
_MASS_MM = (30, 90)


@dataclass(frozen=True, eq=False)
class Pasted:
    """A nodule in its new place: ``mask`` marks it in ``scan.array[box]``.

    ``hu`` is the density of its core.
    """

    point: np.ndarray
    diameter: float
    box: tuple[slice, ...]
    mask: np.ndarray
    hu: float
    is_on_wall: bool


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
    n_masses: int = 3,
) -> tuple[Volume, list[Pasted]]:
    """A copy of ``scan`` with masses in the shapes of some ``nodules``, and others as they are.

    None touches another, or the balls (x, y, z, radius) in ``taken``.
    """
    scan, pasted = replace(scan, array=scan.array.astype(np.float32)), list[Pasted]()
    lung = rng.permutation(np.argwhere(chest.air))[:20_000]
    lung = lung[halved(chest.fine.array)[*lung.T] > -950]  # Not the windpipe.
    depths, places = chest.depth[*lung.T], chest.fine.to_patient(2 * lung + 0.5)
    order = np.resize(rng.permutation(len(nodules)), n_masses + _NODULES).tolist()
    for at, source in enumerate(order):
        patch, own, is_mass = nodules[source], estimate_diameter(nodules[source]), at < n_masses
        diameter = rng.uniform(*_MASS_MM) if is_mass else max(4, own * rng.uniform(0.8, 1.15))
        is_on_wall = rng.random() < (0.8 if is_mass else 0.3)
        depth = diameter / 2 * (rng.uniform(0.3, 0.8) if is_on_wall else 1)
        points = places[np.abs(depths - depth) <= 1.2 if is_on_wall else depths > depth + 1][:500]
        gaps = np.linalg.norm(points[:, None] - taken[:, :3], axis=2) - taken[:, 3] - diameter / 2
        for point in rng.permutation(points[(gaps > 10).all(axis=1)])[:3]:
            if found := _paste(scan, chest, patch, point, diameter / own, rng, is_mass):
                pasted.append(Pasted(*found, is_on_wall))
                taken = np.vstack([taken, [*point, diameter / 2]])
                break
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
    """Raise the scan to the nodule's densities, under its softened mask, if it has room."""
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
    if mask.sum() < 3 or np.mean(old[mask] < -500) < 0.7:  # It would be lost in what is there.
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
            plane += gain * (plane - cv2.GaussianBlur(plane, (0, 0), 1))
            plane += noise * rng.standard_normal(plane.shape, np.float32)
    return Volume(array, affine)
