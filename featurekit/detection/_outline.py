"""A mask from a point."""

import numpy as np
from numpy.typing import ArrayLike

from featurekit._core.presence import NOTHING_THERE
from featurekit._core.shipped import OUTLINER
from featurekit._core.volumes import Volume
from featurekit.datasets import Lesion
from featurekit.preprocessing import shipped_outliner


def outline(volume: Volume, point: ArrayLike, *, outliner: str = OUTLINER) -> np.ndarray:
    """The nodule or mass at ``point``, as a bool mask on the volume's grid.

    ``point`` is (x, y, z) in millimetres, in DICOM's patient axes. It may miss a small nodule by a
    millimetre or two. One in plain lung or air is refused. ``outliner`` names the shipped
    weights: by default the newest.

    >>> ball = np.linalg.norm(np.indices((40, 40, 40)) - 20, axis=0) < 6
    >>> mask = outline(Volume.from_spacing(np.where(ball, 30, -850), (1, 1, 1)), (21, 22, 20))
    >>> bool((mask & ball).sum() > 0.8 * (mask | ball).sum())
    True
    """
    if (lesion := Lesion(volume, point)).shows_nothing:
        raise ValueError(f"there is {NOTHING_THERE}")
    mask = np.zeros(volume.array.shape, bool)
    mask[lesion.patch().box] = shipped_outliner(outliner)(lesion.patch()).mask
    return mask
