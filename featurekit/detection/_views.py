"""Pictures for the report: of each finding, and of the lungs that were searched."""

import cv2
import numpy as np
from scipy import ndimage

from featurekit._core.patches import FIELD_MM, Patch
from featurekit._core.views import OUTLINE_COLOUR, PANEL_PIXELS, as_jpeg, draw_planes, side_by_side
from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest
from featurekit.detection._lungs import LEFT, RIGHT

_WIDTH_MM = 56  # For a lesion of the usual field.
_LUNG_COLOURS = {RIGHT: (70, 170, 255), LEFT: (255, 210, 0)}
_DENSE_COLOUR = (230, 40, 40)


def draw_views(patch: Patch, chest: Chest) -> bytes:
    """A JPEG of the axial, coronal and sagittal planes, and of the whole chest from the front."""
    planes = draw_planes(patch, _WIDTH_MM * patch.field_mm / FIELD_MM)
    return as_jpeg(side_by_side([*planes, _overview(patch, chest)]))


def draw_lungs(scan: Volume, chest: Chest) -> bytes:
    """A JPEG of one coronal and three axial planes, with each lung's edge and what is too dense.

    It shows the scan's whole width, so that a lung that was missed can be seen.
    """
    voxels = scan.to_index(chest.coarse.to_patient(np.argwhere(chest.sides)[::50]))
    middle = np.array([np.median(voxels[:, 0]), *np.subtract(scan.array.shape[1:], 1) / 2])
    width_mm = max(scan.array.shape[2] * scan.spacing[2], np.ptp(voxels[:, 0]) * scan.spacing[0])
    rows, columns = (np.indices((PANEL_PIXELS, PANEL_PIXELS)) / (PANEL_PIXELS - 1) - 0.5) * width_mm
    level = np.zeros(rows.shape)
    coronal = np.stack([-rows, level, columns], axis=-1) / scan.spacing + middle
    coronal[..., 1] = np.median(voxels[:, 1])
    planes = [coronal]
    for height in np.percentile(voxels[:, 0], (92, 55, 15)):
        planes.append(np.stack([level, rows, columns], axis=-1) / scan.spacing + middle)
        planes[-1][..., 0] = height
    return as_jpeg(side_by_side([_with_lungs(scan, chest, indices) for indices in planes]))


def _with_lungs(scan: Volume, chest: Chest, indices: np.ndarray) -> np.ndarray:
    hu = ndimage.map_coordinates(scan.array, np.moveaxis(indices, -1, 0), np.float32, 1, cval=-1250)
    panel = cv2.cvtColor(_grey(hu).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    where = np.moveaxis(chest.coarse.to_index(scan.to_patient(indices)), -1, 0)
    sides, is_dense = (
        ndimage.map_coordinates(m, where, order=0) for m in (chest.sides, chest.dense)
    )
    panel[is_dense] = 0.6 * panel[is_dense] + 0.4 * np.array(_DENSE_COLOUR)
    for side, colour in _LUNG_COLOURS.items():
        contours, _ = cv2.findContours(
            (sides == side).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        cv2.polylines(panel, contours, True, colour, 1, cv2.LINE_AA)
    return panel


def _grey(hu: np.ndarray) -> np.ndarray:
    return np.clip((hu + 1250) * 255 / 1500, 0, 255)


def _overview(patch: Patch, chest: Chest) -> np.ndarray:
    """The coronal plane through the finding, with a ring about it."""
    hu = chest.fine.array
    z, y, x = chest.fine.to_index(patch.volume.to_patient(patch.centre))
    plane = hu[::-1, int(np.clip(y, 0, hu.shape[1] - 1))]
    zoom = PANEL_PIXELS / max(plane.shape)
    grey = cv2.resize(
        _grey(plane),
        None,
        fx=zoom,
        fy=zoom,
        interpolation=cv2.INTER_AREA,
    )
    top, left = (PANEL_PIXELS - np.array(grey.shape)) // 2
    panel = np.zeros((PANEL_PIXELS, PANEL_PIXELS, 3), np.uint8)
    panel[top : top + grey.shape[0], left : left + grey.shape[1]] = grey[..., None]
    centre = round(left + x * zoom), round(top + (len(hu) - 1 - z) * zoom)
    cv2.circle(panel, centre, round(0.45 * patch.field_mm * zoom), OUTLINE_COLOUR, 1, cv2.LINE_AA)
    letters = (("R", 4), ("L", PANEL_PIXELS - 14)) if chest.lungs.pose.is_as_stated else ()
    for letter, at in letters:
        for colour, width in (((0, 0, 0), 3), ((255, 255, 0), 1)):
            cv2.putText(
                panel, letter, (at, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, width, cv2.LINE_AA
            )
    return panel
