"""What the outliner learns from: nodules pasted into whole scans, and normal tissue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from featurekit._core.diameter import around_point
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest, halved
from featurekit.detection._marks import Marks
from featurekit.detection._pasting import rescanned, with_nodules


def pasted_patches(
    scan: Volume, marks: Marks, nodules: Sequence[Patch], rng: np.random.Generator, rounds: int = 3
) -> Iterator[Patch]:
    """Nodules and masses in a whole scan, each with its true mask."""
    chest = Chest.of(scan)
    for _ in range(rounds):
        other, pasted = with_nodules(scan, chest, nodules, marks.balls(), rng, n_masses=5)
        for each in pasted:
            mask = np.zeros(scan.array.shape, bool)
            mask[each.box] = each.mask
            patch = Patch.around(other, mask=mask)
            yield replace(
                patch, volume=replace(patch.volume, array=patch.volume.array.astype(np.int16))
            )


def normal_points(scan: Volume, marks: Marks, rng: np.random.Generator, count: int) -> np.ndarray:
    """Points in the heart, the large vessels and the wall: thick tissue that nobody marked."""
    chest = Chest.of(scan)
    hu = halved(chest.fine.array)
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
    points, balls = chest.fine.to_patient(2 * np.vstack(indices) + 0.5), marks.balls()
    gaps = np.linalg.norm(points[:, None] - balls[:, :3], axis=2) - balls[:, 3]
    return points[(gaps > 8).all(axis=1)]


def normal_patches(scan: Volume, marks: Marks, rng: np.random.Generator) -> Iterator[Patch]:
    """Patches about such points, in the scan and in another scanner's version of it."""
    for version in (scan, rescanned(scan, rng)):
        for point in normal_points(scan, marks, rng, 110):
            yield around_point(version, version.to_index(point))


def middle_slice(patch: Patch) -> Patch:
    """A crop of 50 mm from the slice through the centre, or through the mask's widest part."""
    at = round(patch.centre[0]) if patch.mask is None else int(patch.mask.sum(axis=(1, 2)).argmax())
    at = min(at, len(patch.volume.array) - 1)
    half = 25 * patch.field_mm / 45 / np.array(patch.volume.spacing[1:])
    start = np.maximum(patch.centre[1:] - half, 0).astype(int)
    box = np.s_[at : at + 1], *map(slice, start, (patch.centre[1:] + half + 1).astype(int))
    if patch.mask is None:
        return Patch.around(patch.volume.crop(box), np.r_[0, patch.centre[1:] - start])
    return Patch.around(patch.volume.crop(box), mask=patch.mask[box].copy())
