"""A finding as one picture: three planes with its outline, and its place in the chest."""

from dataclasses import replace

import cv2
import numpy as np

from featurekit._core.lesions import Crop
from featurekit._core.patches import Patch
from featurekit._core.scale_bar import with_scale_bar
from featurekit.detection._chest import Chest

_PIXELS, _GAP = 200, 3
_CROP = Crop(size_mm=56, pixels=_PIXELS, window=(-500, 1500))
_COLOUR = (255, 120, 0)


def draw_views(patch: Patch, chest: Chest) -> bytes:
    """A JPEG of the axial, coronal and sagittal planes, and of the whole chest from the front."""
    assert patch.mask is not None
    mask = replace(patch, volume=replace(patch.volume, array=patch.mask.astype(np.float32)))
    insides = replace(_CROP, pixels=4 * _PIXELS, window=(0.5, 1)).pictures(mask)
    panels = []
    for grey, inside in zip(_CROP.pictures(patch), insides, strict=True):
        contours, _ = cv2.findContours(
            (inside > 127).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        panel = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
        panels.append(cv2.polylines(panel, contours, True, _COLOUR, 1, cv2.LINE_AA, shift=2))
    panels[0] = with_scale_bar(panels[0], patch.field_mm * _CROP.size_mm / Crop.size_mm)
    panels.append(_overview(patch, chest))
    gap = np.full((_PIXELS, _GAP, 3), 255, np.uint8)
    picture = np.hstack([part for panel in panels for part in (gap, panel)][1:])
    return cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def _overview(patch: Patch, chest: Chest) -> np.ndarray:
    """The coronal plane through the finding, with a ring about it."""
    hu = chest.fine.array
    z, y, x = chest.fine.to_index(patch.volume.to_patient(patch.centre))
    plane = hu[::-1, int(np.clip(y, 0, hu.shape[1] - 1))]
    zoom = _PIXELS / max(plane.shape)
    grey = cv2.resize(
        np.clip((plane + 1250) * 255 / 1500, 0, 255),
        None,
        fx=zoom,
        fy=zoom,
        interpolation=cv2.INTER_AREA,
    )
    top, left = (_PIXELS - np.array(grey.shape)) // 2
    panel = np.zeros((_PIXELS, _PIXELS, 3), np.uint8)
    panel[top : top + grey.shape[0], left : left + grey.shape[1]] = grey[..., None]
    centre = round(left + x * zoom), round(top + (len(hu) - 1 - z) * zoom)
    cv2.circle(panel, centre, round(0.45 * patch.field_mm * zoom), _COLOUR, 1, cv2.LINE_AA)
    for letter, at in (("R", 4), ("L", _PIXELS - 14)):
        for colour, width in (((0, 0, 0), 3), ((255, 255, 0), 1)):
            cv2.putText(
                panel, letter, (at, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, width, cv2.LINE_AA
            )
    return panel
