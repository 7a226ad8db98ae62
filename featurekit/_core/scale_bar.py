"""A scale bar on a picture."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw


def with_scale_bar(picture: np.ndarray, field_mm: float) -> np.ndarray:
    """A square picture that is ``field_mm`` wide, in RGB and with a bar of 10 mm."""
    drawn, side = Image.fromarray(picture).convert("RGB"), len(picture)
    left, bottom, length = side / 24, side * 23 / 24, 10 * side / field_mm
    pen = ImageDraw.Draw(drawn)
    pen.rectangle((left, bottom - side / 80, left + length, bottom), "yellow", "black")
    style: Any = {"font_size": max(12, side // 22), "stroke_width": 2, "stroke_fill": "black"}
    pen.text((left, bottom - side / 40), "10 mm", "yellow", anchor="ls", **style)
    return np.asarray(drawn)
