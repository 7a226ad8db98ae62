"""One file to one grey image."""

from __future__ import annotations

import os

import cv2
import numpy as np

Window = tuple[float, float]
LUNG_WINDOW: Window = (-600, 1500)


def read_image(path: str | os.PathLike[str], *, window: Window = LUNG_WINDOW) -> np.ndarray:
    """Read one slice as (h, w) uint8."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    if pixels is None:
        raise ValueError(f"{path} is not an image")
    return pixels
