"""What a file's values mean, where the file does not say."""

from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from featurekit.datasets._formats.grey import Window, apply_window

_OFFSETS = (0, 1024, 8192, 32768)  # What exporters add to Hounsfield units.
_LIKE_CT = 0.005  # The least share of air, and of soft tissue, in a slice.
_FULL_SCALES = (1, 255, 4095, 65535)
FEWEST_IN_A_SET = 5


@dataclass(frozen=True)
class Scale:
    """Hounsfield units plus ``offset``; or, without one, grey levels that span ``levels``.

    Where deep values could all be grey levels, having no sign, ``most`` is the largest.
    """

    offset: float | None = None
    levels: Window = (127.5, 255)
    is_stretched: bool = False
    is_inverted: bool = False
    most: float = field(default=inf, compare=False)

    def among(self, shared: "Scale | None") -> "Scale":
        """A file's own scale, unless its series' or its set's is to replace it."""
        if shared is None:
            return self
        is_better = shared.offset is not None or self.most <= shared.levels[1]
        return shared if is_better else self

    def grey(self, values: np.ndarray, window: Window) -> np.ndarray:
        """The values as uint8. ``window`` applies to Hounsfield units alone."""
        if self.offset is not None:
            window = window[0] + self.offset, window[1]
        pixels = apply_window(values, self.levels if self.offset is None else window)
        return np.ascontiguousarray(255 - pixels if self.is_inverted else pixels)


HOUNSFIELD = Scale(offset=0)
PADDING = -1500  # Scanners fill the corners with this many Hounsfield units, or fewer.


def guess_scale(values: np.ndarray, *, is_scan: bool = False) -> Scale:
    """The scale of values whose file states none. ``is_scan`` says that its format is for scans.

    A fixed scale is preferred to a stretch, since it keeps one slice comparable with the next.
    """
    if values.dtype == np.uint8:
        return Scale()
    step = int((values.size / 2**18) ** (1 / values.ndim)) or 1
    sample = values[(slice(None, None, step),) * values.ndim].astype(float).ravel()
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise ValueError("it holds no finite value")
    scale = _scale_of(sample, values.dtype.kind in "iu", is_scan)
    return replace(scale, most=float(sample.max())) if sample.min() >= 0 else scale


def scale_of_set(scales: list[Scale]) -> Scale | None:
    """The grey levels of files that were all windowed, though a few pass for Hounsfield units."""
    deep = [scale for scale in scales if 255 < scale.most < inf]
    if len(deep) < FEWEST_IN_A_SET:
        return None
    most = max(scale.most for scale in deep)
    # Plus 1024, some of any CT's tissue would lie above 1023.
    if most > 1023 and np.mean([scale.offset is not None for scale in deep]) >= 0.5:
        return None
    full = next((full for full in (1023, 4095, 65535) if full / 2 < most <= full), None)
    return Scale(levels=(full / 2, full)) if full else None


def _scale_of(sample: np.ndarray, are_whole: bool, is_scan: bool) -> Scale:
    least, most = sample.min(), sample.max()
    if least >= 0 and are_whole:
        if most <= 255:
            return Scale()
        if not (sample % 257).any():
            return Scale(levels=(32767.5, 65535))
    # The extremes may be padding, or a few hot pixels.
    inner = sample[(sample > least) & (sample < most)]
    likeness, offset = max((_likeness_to_ct(sample - offset), offset) for offset in _OFFSETS)
    # Grey levels up to 1000 or 1023 would pass for air and tissue too.
    is_lookalike = offset == 1024 and (
        most in (1000, 1023) or _is_tissue_and_bone(inner) or _is_like_mr(sample)
    )
    if likeness >= _LIKE_CT and not is_lookalike:
        return Scale(offset)
    if _is_part_of_a_scan(inner if inner.size else sample, is_scan):
        return HOUNSFIELD
    low, high = np.percentile(inner, [0.5, 99.5]) if inner.size else (least, most)
    for full in _FULL_SCALES:
        if least >= 0 and most <= full and high - low >= full / 4:
            return Scale(levels=(full / 2, full))
    if high == low:
        low, high = least, most
    return Scale(levels=((low + high) / 2, (high - low) or 1), is_stretched=high > low)


def restore_sign(values: np.ndarray) -> np.ndarray:
    """Undo a cast of Hounsfield units to uint16, which PNG invites: it puts air at 64536."""
    if values.dtype == np.uint16 and values.max() > 64000 and (values % 257).any():
        signed = values.astype(np.int16)
        if _likeness_to_ct(signed) >= _LIKE_CT:
            return signed
    return values


def _counts(values: np.ndarray, edges: list[float]) -> np.ndarray:
    """As ``np.histogram``, which would sort the values first."""
    below = [np.count_nonzero(values < edge) for edge in edges[:-1]]
    return np.diff([*below, np.count_nonzero(values <= edges[-1])])


def _likeness_to_ct(hu: np.ndarray) -> float:
    """The smaller of the shares of air and of soft tissue, or 0 if much else is there."""
    inner = hu[(hu > hu.min()) & (hu < hu.max())]
    padding, below_air, _, dense = _counts(inner, [-np.inf, PADDING, -1100, 900, np.inf])
    air, tissue = _counts(hu, [-1100, -400, 400])
    # Resampling spreads padding over many values, but leaves a gap between it and air.
    if below_air < air / 5 and air + tissue > hu.size / 3:
        padding = 0
    return min(air, tissue) / hu.size if padding + below_air + dense < hu.size / 10 else 0


def _is_tissue_and_bone(values: np.ndarray) -> bool:
    """Less 1024, they would pass for air and tissue. But fat is negative, and bone has no peak."""
    fat, _, light_bone, _, peak = _counts(values, [-200, -30, 424, 824, 874, 1174])
    return bool(fat > values.size * _LIKE_CT and light_bone > peak)


def _is_like_mr(values: np.ndarray) -> bool:
    """Much background near 0, no lung, and tissue without the narrow peaks of fat and muscle."""
    lung, _, below, peaks, above = _counts(values, [100, 300, 624, 874, 1134, 1424])
    return bool(
        (values < 60).mean() > 0.4 and lung < 0.01 * values.size and peaks < 1.5 * (below + above)
    )


def _is_part_of_a_scan(values: np.ndarray, is_scan: bool) -> bool:
    """Lung alone, which no offset or grey scale makes so negative; or in a scan, tissue alone."""
    values = values[values > PADDING]
    if not values.size:
        return False
    low, middle, high = np.percentile(values, [1, 50, 99])
    if not (-1200 < low < -20 and high < 3100):
        return False
    # Centred grey levels are negative too, but lack soft tissue's one peak, and the reach of bone.
    is_tissue = 10 < middle < 90 and high < middle + 110
    return bool(low < -300 or (is_scan and (is_tissue or (low < -60 and high > 400))))
