"""Imitations of sick, noisy and partial scans, for benchmarks and tests.

Each takes a scan and the labels of its lungs, and returns both as they are after the edit. They
share no code with the edits that the lung finder was trained on.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from featurekit.datasets import Volume

Edited = tuple[Volume, np.ndarray]


def _offsets(scan: Volume, centre: np.ndarray) -> list[np.ndarray]:
    """Millimetres from an index, along each axis."""
    axes = np.ogrid[tuple(map(slice, scan.array.shape))]
    return [
        ((a - c) * s).astype(np.float32) for a, c, s in zip(axes, centre, scan.spacing, strict=True)
    ]


def _middle(lungs: np.ndarray) -> np.ndarray:
    (box,) = ndimage.find_objects((lungs > 0).view(np.uint8))
    return np.array([(side.start + side.stop) // 2 for side in box])


def _with(scan: Volume, array: np.ndarray) -> Volume:
    return replace(scan, array=array.astype(np.int16))


def cropped(scan: Volume, lungs: np.ndarray, box: tuple[slice, ...]) -> Edited:
    return scan.crop(box), lungs[box]


def small_field(scan: Volume, lungs: np.ndarray, width_mm: float = 200) -> Edited:
    _, y, x = _offsets(scan, _middle(lungs))
    is_seen = np.hypot(y + 10, x - 10) < width_mm / 2
    return _with(scan, np.where(is_seen, scan.array, -1024)), lungs * is_seen


def right_only(scan: Volume, lungs: np.ndarray) -> Edited:
    return cropped(scan, lungs * (lungs == 1), np.s_[:, :, : _middle(lungs)[2]])


def left_only(scan: Volume, lungs: np.ndarray) -> Edited:
    return cropped(scan, lungs * (lungs == 2), np.s_[:, :, _middle(lungs)[2] :])


def slab(scan: Volume, lungs: np.ndarray) -> Edited:
    middle, half = _middle(lungs)[0], round(40 / scan.spacing[0])
    return cropped(scan, lungs, np.s_[max(middle - half, 0) : middle + half, :, :])


def dense_backs(scan: Volume, lungs: np.ndarray) -> Edited:
    """The back half, to about -300 HU."""
    share = np.clip(_offsets(scan, _middle(lungs))[1] / 40, 0, 1)
    is_lung = ndimage.maximum_filter(lungs > 0, (1, 5, 5)) & (scan.array < 0)
    return _with(scan, np.where(is_lung, scan.array * (1 - 0.65 * share), scan.array)), lungs


def noisy(scan: Volume, lungs: np.ndarray) -> Edited:
    noise = np.random.default_rng(0).standard_normal(scan.array.shape, np.float32)
    return _with(scan, scan.array + 100 * noise), lungs


def on_one_side(scan: Volume, lungs: np.ndarray) -> Edited:
    array, turned = (np.rot90(each, 1, (1, 2)).copy() for each in (scan.array, lungs))
    return _with(scan, array), turned


def upside_down(scan: Volume, lungs: np.ndarray) -> Edited:
    return _with(scan, scan.array[::-1]), lungs[::-1]


def cut_out(scan: Volume, lungs: np.ndarray) -> Edited:
    """With air in place of all that is not near the lungs."""
    return _with(
        scan, np.where(ndimage.maximum_filter(lungs > 0, (3, 7, 7)), scan.array, -1024)
    ), lungs


def apical_mass(
    scan: Volume, lungs: np.ndarray, side: int = 1, diameter: float = 80
) -> tuple[Volume, np.ndarray]:
    """The scan with a ball of tissue that fills the top of a lung, and the mask of that tissue."""
    top = np.flatnonzero((lungs == side).any(axis=(1, 2)))[-1]
    height = top - round(0.4 * diameter / scan.spacing[0])
    z, y, x = _offsets(scan, np.r_[height, np.argwhere(lungs[height] == side).mean(axis=0)])
    is_near = ndimage.maximum_filter(lungs == side, (3, 7, 7))
    mass = (z**2 + y**2 + x**2 < (diameter / 2) ** 2) & is_near & (scan.array < 0)
    array = scan.array.copy()
    array[mass] = np.random.default_rng(0).normal(35, 15, mass.sum())
    return _with(scan, array), mass


EDITS: dict[str, Callable[[Volume, np.ndarray], Edited]] = {
    "as it is": lambda scan, lungs: (scan, lungs),
    "a field of 200 mm": small_field,
    "the right side only": right_only,
    "the left side only": left_only,
    "80 mm of its height": slab,
    "dense backs": dense_backs,
    "100 HU of noise": noisy,
    "lying on one side": on_one_side,
    "upside down": upside_down,
    "the lungs cut out": cut_out,
    "an apical mass of 80 mm": lambda scan, lungs: (apical_mass(scan, lungs)[0], lungs),
}
