"""Pictures of a lesion with its outline, for people to check."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from featurekit._core.lesions import PLANES, Crop
from featurekit._core.patches import FIELD_MM, Patch
from featurekit._core.scale_bar import with_scale_bar

#: Windows, as a centre and a width in Hounsfield units. Calcium shows only in the second.
LUNG_VIEW, SOFT_TISSUE_VIEW = (-500, 1500), (50, 400)
PANEL_PIXELS = 200
OUTLINE_COLOUR = (255, 120, 0)
_GAP = 3


def draw_planes(
    patch: Patch,
    width_mm: float,
    window: tuple[float, float] = LUNG_VIEW,
    planes: Sequence[str] = tuple(PLANES),
) -> list[np.ndarray]:
    """An RGB square for each plane, with the edge of any mask. The first has a scale bar."""
    patch = replace(patch, field_mm=FIELD_MM)  # So that the crop has just that width.
    crop = Crop(width_mm, PANEL_PIXELS, window, tuple(planes))
    panels = [cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB) for grey in crop.pictures(patch)]
    if patch.mask is not None:
        mask = replace(patch, volume=replace(patch.volume, array=patch.mask.astype(np.float32)))
        insides = replace(crop, pixels=4 * PANEL_PIXELS, window=(0.5, 1)).pictures(mask)
        for panel, inside in zip(panels, insides, strict=True):
            contours, _ = cv2.findContours(
                (inside > 127).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
            )
            cv2.polylines(panel, contours, True, OUTLINE_COLOUR, 1, cv2.LINE_AA, shift=2)
    return [with_scale_bar(panels[0], width_mm), *panels[1:]]


def side_by_side(panels: Sequence[np.ndarray]) -> np.ndarray:
    """With a white gap between each two."""
    gap = np.full((PANEL_PIXELS, _GAP, 3), 255, np.uint8)
    return np.hstack([part for panel in panels for part in (gap, panel)][1:])


def as_jpeg(picture: np.ndarray) -> bytes:
    """Of an RGB picture."""
    return cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
