"""The lungs as a label image on their scan's own grid."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from featurekit._core.shipped import LUNG_FINDER
from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest, NoLungs
from featurekit.detection._grids import planes_on_grid
from featurekit.detection._lungs import LEFT, RIGHT, Lungs


def find_lungs(volume: Volume, *, lung_finder: str = LUNG_FINDER) -> np.ndarray:
    """Find the right and the left lung, with their vessels and disease, and without the windpipe.

    Parameters
    ----------
    volume : Volume
        A scan in Hounsfield units, as from `read_volume`. It may show only part of the chest.
    lung_finder : str
        The name of the shipped weights: by default the newest.

    Returns
    -------
    ndarray of uint8
        On the volume's grid: 1 in the right lung, 2 in the left, and 0 elsewhere. A scan without
        lungs gives only 0.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> scan = make_phantoms(1, 1, unit="scan").scans["chest-000"]
    >>> find_lungs(scan)[50, 95, [10, 70, 190]].tolist()
    [0, 1, 2]
    """
    if not isinstance(volume, Volume):
        raise ValueError(f"expected a Volume from read_volume, not {type(volume).__name__}")
    try:
        chest = Chest.of(volume, Lungs.of(volume, lung_finder))
    except NoLungs:
        return np.zeros(volume.array.shape, np.uint8)
    return LungMask.of(chest).labels(volume.array.shape, volume.affine)


@dataclass(frozen=True, eq=False)
class LungMask:
    """A chest's ``sides``, compressed, so that those of a thousand scans fit in memory."""

    compressed: bytes
    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def of(cls, chest: Chest) -> Self:
        return cls(zlib.compress(chest.sides.tobytes()), chest.sides.shape, chest.coarse.affine)

    def labels(self, shape: tuple[int, ...], affine: np.ndarray) -> np.ndarray:
        """On the grid of its scan."""
        sides = np.frombuffer(zlib.decompress(self.compressed), np.uint8).reshape(self.shape)
        to_sides = np.linalg.solve(self.affine, affine)
        rights, lefts = (planes_on_grid(sides == side, to_sides, shape) for side in (RIGHT, LEFT))
        labels = np.zeros(shape, np.uint8)
        for plane, right, left in zip(labels, rights, lefts, strict=True):
            is_lung = right + left > 0.5
            plane[is_lung] = np.where(left[is_lung] > right[is_lung], LEFT, RIGHT)
        return labels
