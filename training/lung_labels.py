"""Labels for the lung finder: the lungs of whole, well-aerated chests, found by a threshold.

These rules fail on sick and partial chests. So look at the labels of any scan that you add.
"""

import cv2
import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from featurekit._core.lesions import POINT
from featurekit._core.volumes import Volume
from featurekit.datasets import make_phantoms
from featurekit.detection._grids import closed, resampled
from featurekit.detection._lungs import Lungs, Pose
from featurekit.detection._marks import Marks
from training.lung_edits import SOURCE_MM

_AIR_HU = -450  # Below this is lung, ground glass included.
_RIGHT, _LEFT, _WINDPIPE = 1, 2, 3


def labelled_chest(scan: Volume, marks: Marks) -> np.ndarray:
    """The scan on the grid of training, as (z, y, x, 4) of int16.

    A voxel has its density, and the percent of it that is right lung, left lung and body.
    """
    coarse = resampled(scan, 2)
    body = np.array([_body(plane >= _AIR_HU) for plane in coarse.array])
    parts = _parted(coarse.array, body & (coarse.array < _AIR_HU))
    right, left = (_with_lesions(parts == side, coarse, marks) for side in (_RIGHT, _LEFT))
    right, left = right & (parts != _LEFT), left & ~(right & (parts != _LEFT))

    image = resampled(scan, SOURCE_MM)
    to_coarse = np.linalg.solve(coarse.affine, image.affine)
    channels = [image.array]
    for mask in (right, left, body):
        percent = mask * np.float32(100)
        channels.append(
            ndimage.affine_transform(percent, to_coarse, 0, image.array.shape, None, 1, "nearest")
        )
    return np.stack(channels, axis=-1).round().astype(np.int16)


def labelled_phantoms() -> list[np.ndarray]:
    """Two phantoms, since the tutorials and users' own tests run on such."""
    phantoms, chests = make_phantoms(2, 2, unit="scan", random_state=1234), []
    for name, marks in phantoms.marks.groupby("patient"):
        own = Marks(marks[[*POINT, "diameter_mm"]].to_numpy(float))
        chests.append(labelled_chest(phantoms.scans[name], own))
    return chests


def as_lungs(chest: np.ndarray, scan: Volume) -> Lungs:
    """The labels of a scan, in the place of what the network would find."""
    affine = resampled(scan, SOURCE_MM).affine
    right, left = chest[..., 1] / 100, chest[..., 2] / 100
    return Lungs.from_sides(right, left, affine, Pose(False, 0))


def _body(tissue: np.ndarray) -> np.ndarray:
    """A slice's largest piece of thick tissue, with all that it encloses."""
    thick = cv2.morphologyEx(tissue.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(thick, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    body = np.zeros(tissue.shape, np.uint8)
    if contours:
        cv2.fillConvexPoly(body, cv2.convexHull(max(contours, key=cv2.contourArea)), 1)
    return body.view(bool)


def _parted(hu: np.ndarray, air: np.ndarray) -> np.ndarray:
    """The air of each lung and of the windpipe, parted where tissue lies between them."""
    depth = ndimage.distance_transform_edt(closed(air, 2))
    cores, _ = ndimage.label(depth > 7)
    largest = np.argsort(-np.bincount(cores[cores > 0]))[:2]
    centres = np.array(ndimage.center_of_mass(air, cores, largest))
    seeds = np.zeros(hu.shape, np.uint8)
    for side, core in zip((_RIGHT, _LEFT), largest[centres[:, 2].argsort()], strict=True):
        seeds[cores == core] = side

    # A little below the apices, the windpipe is the small piece of air nearest to their middle.
    top = min(np.flatnonzero((seeds == side).any(axis=(1, 2)))[-1] for side in (_RIGHT, _LEFT))
    for height in range(top - 16, top - 4):
        pieces, count = ndimage.label(air[height] & (hu[height] < -850))
        areas = np.bincount(pieces.ravel())[1:]
        places = np.array(ndimage.center_of_mass(pieces > 0, pieces, range(1, count + 1)))
        is_dark = ndimage.median(hu[height], pieces, range(1, count + 1)) < -920 if count else False
        fitting = np.flatnonzero((areas > 15) & (areas < 200) & is_dark)
        if len(fitting):
            gaps = np.linalg.norm(places[fitting] - centres[:, 1:].mean(axis=0), axis=1)
            seeds[height][pieces == fitting[gaps.argmin()] + 1] = _WINDPIPE

    # Gas in the bowel can touch a lung through the blur of a thin diaphragm.
    thick = ndimage.binary_erosion(air, border_value=1)
    parts = watershed(hu, seeds, mask=thick)
    return watershed(hu, parts, mask=ndimage.binary_dilation(parts, iterations=3, mask=air))


def _with_lesions(air: np.ndarray, coarse: Volume, marks: Marks) -> np.ndarray:
    """A lung with its vessels, its marked lesions, and any thick dent far from the heart."""
    lung = ndimage.binary_fill_holes(closed(air, 4))
    dents = closed(air, 20) & ~lung
    indices, balls = np.argwhere(dents), marks.balls()
    gaps = np.linalg.norm(coarse.to_patient(indices)[:, None] - balls[:, :3], axis=2)
    lung[*indices[(gaps < 1.3 * balls[:, 3]).any(axis=1)].T] = True

    _, row, column = ndimage.center_of_mass(air)
    rows, columns = np.indices(air.shape[1:])
    middle = air.shape[2] / 2
    is_far = (rows > row + 10) & (np.abs(columns - middle) > abs(column - middle))
    thick = ndimage.binary_erosion(dents, iterations=2) & is_far
    return lung | ndimage.binary_dilation(thick, iterations=6, mask=dents)
