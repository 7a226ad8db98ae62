"""From whatever a file stores to 256 grey levels."""

import cv2
import numpy as np

Window = tuple[float, float]
LUNG_WINDOW: Window = (-600, 1500)

_OFFSETS = (0, 1024, 32768)  # What exporters add to Hounsfield units.
_LIKE_CT = 0.005  # The least share of air, and of soft tissue, in a slice.
_FULL_SCALES = (1, 255, 4095, 65535)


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


def guess_window(values: np.ndarray, window: Window) -> Window:
    """Choose the window for values whose file states no scale.

    A fixed scale is preferred to a stretch, since it keeps one slice comparable with the next.
    """
    if values.dtype == np.uint8:
        return 127.5, 255
    step = int((values.size / 2**18) ** (1 / values.ndim)) or 1
    sample = values[(slice(None, None, step),) * values.ndim].astype(float).ravel()
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise ValueError("it holds no finite value")
    least, most = sample.min(), sample.max()
    if least >= 0 and values.dtype.kind in "iu":
        if most <= 255:
            return 127.5, 255
        if not (sample % 257).any():
            return 32767.5, 65535
    likeness, offset = max((_likeness_to_ct(sample - offset), offset) for offset in _OFFSETS)
    if likeness >= _LIKE_CT:
        return window[0] + offset, window[1]
    # The extremes may be padding, or a few hot pixels.
    inner = sample[(sample > least) & (sample < most)]
    low, high = np.percentile(inner, [0.5, 99.5]) if inner.size else (least, most)
    for full in _FULL_SCALES:
        if least >= 0 and most <= full and high - low >= full / 4:
            return full / 2, full
    if high == low:
        low, high = least, most
    return (low + high) / 2, (high - low) or 1


def restore_sign(values: np.ndarray) -> np.ndarray:
    """Undo a cast of Hounsfield units to uint16, which PNG invites: it puts air at 64536."""
    if values.dtype == np.uint16 and values.max() > 64000 and (values % 257).any():
        signed = values.astype(np.int16)
        if _likeness_to_ct(signed) >= _LIKE_CT:
            return signed
    return values


def _likeness_to_ct(hu: np.ndarray) -> float:
    """The smaller of the shares of air and of soft tissue, or 0 if much else is there."""
    other = ((hu < -1100) | (hu > 900)) & (hu > hu.min()) & (hu < hu.max())
    air, tissue = np.histogram(hu, [-1100, -400, 400])[0] / hu.size
    return min(air, tissue) if other.mean() < 0.1 else 0


def luminance(rgb: np.ndarray) -> np.ndarray:
    """(h, w, 3 or 4) to (h, w), in the same type. Alpha is dropped."""
    if rgb.dtype in (np.uint8, np.uint16, np.float32):
        return cv2.cvtColor(rgb[..., :3], cv2.COLOR_RGB2GRAY)
    return (rgb[..., :3] @ [0.299, 0.587, 0.114]).astype(rgb.dtype)


def to_mask(values: np.ndarray) -> np.ndarray:
    """255 where any channel is neither 0 nor NaN."""
    inside = np.atleast_3d(np.abs(values) > 0)[..., :3].any(axis=2)
    return np.multiply(inside, 255, dtype=np.uint8, order="C")
