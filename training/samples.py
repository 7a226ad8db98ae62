"""What the outliner learns from: nodules pasted into whole scans, and normal tissue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from featurekit._core.diameter import around_point
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest
from featurekit.detection._lungs import Lungs
from featurekit.detection._marks import Marks
from featurekit.detection._pasting import rescanned, with_nodules

_REACH_MM = 80


def pasted_patches(
    scan: Volume, lungs: Lungs, marks: Marks, nodules: Sequence[Patch], rng: np.random.Generator
) -> Iterator[Patch]:
    """Lesions in a scan and in another scanner's version of it, each with its true mask."""
    chest = Chest.of(scan, lungs)
    for version in (scan, rescanned(scan, rng)):
        other, pasted = with_nodules(version, chest, nodules, marks.balls(), rng, n_masses=5)
        mask = np.zeros(version.array.shape, bool)
        for each in pasted:
            mask[each.box] = each.mask
            yield _compact(Patch.around(other, mask=mask))
            mask[each.box] = False


def _compact(patch: Patch) -> Patch:
    """In int16, and no wider than the outliner's rays reach, or a scan's would take gigabytes."""
    reach = _REACH_MM / np.array(patch.volume.spacing)
    first = np.maximum(patch.centre - reach, 0).astype(int)
    box = tuple(map(slice, first, (patch.centre + reach + 2).astype(int)))
    volume = patch.volume.crop(box)
    return replace(
        patch,
        volume=replace(volume, array=volume.array.astype(np.int16)),
        centre=patch.centre - first,
        mask=None if patch.mask is None else patch.mask[box].copy(),
    )


def normal_points(chest: Chest, marks: Marks, rng: np.random.Generator, count: int) -> np.ndarray:
    """Points in the heart, the large vessels and the wall: thick tissue that nobody marked."""
    hu = chest.coarse.array
    thickness = 2 * ndimage.distance_transform_edt(hu > -150)
    between = np.zeros(hu.shape, np.uint8)
    for plane, air in zip(between, chest.air, strict=True):
        if air.any():
            cv2.fillConvexPoly(plane, cv2.convexHull(np.argwhere(air)[:, ::-1]), 1)
    # A person clicks on the middle of a vessel, where it is thickest.
    is_middle = thickness >= 0.8 * ndimage.maximum_filter(thickness, 5)
    zones = [
        (chest.depth > 0) & (thickness >= 4) & is_middle,
        (between > 0) & (chest.depth <= 0) & (chest.depth > -16) & (thickness >= 4) & is_middle,
        (between > 0) & (chest.depth <= -4) & (thickness >= 4),
        (chest.depth <= -5) & (chest.depth > -30) & (thickness >= 4),
    ]
    indices = [
        rng.permutation(np.argwhere(zone))[: int(share * count)]
        for zone, share in zip(zones, (0.2, 0.35, 0.3, 0.15), strict=True)
    ]
    points, balls = chest.coarse.to_patient(np.vstack(indices)), marks.balls()
    gaps = np.linalg.norm(points[:, None] - balls[:, :3], axis=2) - balls[:, 3]
    return points[(gaps > 8).all(axis=1)]


def normal_patches(
    scan: Volume, lungs: Lungs, marks: Marks, rng: np.random.Generator
) -> Iterator[Patch]:
    """Patches about such points, in the scan and in another scanner's version of it."""
    points = rng.permutation(normal_points(Chest.of(scan, lungs), marks, rng, 120))
    for version, own in ((scan, points[::2]), (rescanned(scan, rng), points[1::2])):
        for point in own:
            yield _compact(around_point(version, version.to_index(point)))


def middle_slice(patch: Patch) -> Patch:
    """A crop of 50 mm from the slice through the centre, or through the mask's widest part."""
    at = round(patch.centre[0]) if patch.mask is None else int(patch.mask.sum(axis=(1, 2)).argmax())
    at = min(max(at, 0), len(patch.volume.array) - 1)
    half = 25 * patch.field_mm / 45 / np.array(patch.volume.spacing[1:])
    start = np.maximum(patch.centre[1:] - half, 0).astype(int)
    box = np.s_[at : at + 1], *map(slice, start, (patch.centre[1:] + half + 1).astype(int))
    if patch.mask is None:
        return Patch.around(patch.volume.crop(box), np.r_[0, patch.centre[1:] - start])
    return Patch.around(patch.volume.crop(box), mask=patch.mask[box].copy())
