"""From whatever a file stores to 256 grey levels."""

import cv2
import numpy as np

Window = tuple[float, float]
LUNG_WINDOW: Window = (-600, 1500)


def check_window(window: Window) -> Window:
    """Return ``(centre, width)`` as floats."""
    try:
        centre, width = np.asarray(window, float).tolist()
        if np.isfinite([centre, width]).all() and width > 0:
            return centre, width
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"window must be a centre and a positive width, such as (-600, 1500), not {window!r}"
    )


def apply_window(values: np.ndarray, window: Window) -> np.ndarray:
    """Map centre ± width / 2 to 0..255. NaN is black.

    >>> apply_window(np.array([-2000, -1350, -850, 150]), (-600, 1500)).tolist()
    [0, 0, 85, 255]
    """
    centre, width = window
    if values.dtype == np.uint8 and window == (127.5, 255):
        return values
    levels = np.subtract(values, centre - width / 2, dtype=np.result_type(values, np.float32))
    levels *= 255 / width
    return np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels).round().astype(np.uint8, "C")


def luminance(rgb: np.ndarray) -> np.ndarray:
    """(h, w, 3 or 4) to (h, w), in the same type. Alpha is dropped."""
    if rgb.dtype in (np.uint8, np.uint16, np.float32):
        return cv2.cvtColor(rgb[..., :3], cv2.COLOR_RGB2GRAY)
    return (rgb[..., :3] @ [0.299, 0.587, 0.114]).astype(rgb.dtype)


def as_labels(values: np.ndarray) -> np.ndarray:
    """A mask's (h, w) values: of several channels the largest, alpha apart."""
    return values[..., :3].max(axis=2) if values.ndim == 3 else values
