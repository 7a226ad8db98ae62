"""Which pictures show nothing, and so say nothing about whose they are."""

import cv2
import numpy as np

from featurekit._core.pixels import disk

# Outside this circle lie the edge of the scanner's field of view, and burnt-in text.
_FIELD = np.hypot(*np.ogrid[-63.5:64, -63.5:64]) < 60


def are_blank(content: np.ndarray) -> np.ndarray:
    """From `content_of`, whether each picture is flat but for noise, thin lines or a small mark.

    Small is measured against the fuller pictures, so that a collection of lone nodules on black
    is not taken for blanks.
    """
    return content <= max(0.001, np.quantile(content, 0.9) / 20)


def content_of(pixels: np.ndarray) -> float:
    """At 128×128, the share of the field in patches over 4 grey levels from its median."""
    soft = cv2.medianBlur(pixels, 3)
    differs = np.abs(soft - np.median(soft[_FIELD])) > 4
    patches = cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, disk(1))
    return float(patches[_FIELD].mean())
