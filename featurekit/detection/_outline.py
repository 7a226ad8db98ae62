"""A mask from a point."""

import numpy as np
from numpy.typing import ArrayLike

from featurekit._core.presence import NOTHING_THERE
from featurekit._core.shipped import OUTLINER
from featurekit._core.volumes import Volume
from featurekit.datasets import Lesion
from featurekit.preprocessing import shipped_outliner


def outline(volume: Volume, point: ArrayLike, *, outliner: str = OUTLINER) -> np.ndarray:
    """Outline the nodule or mass at a point.

    Parameters
    ----------
    volume : Volume
        The scan.
    point : (x, y, z)
        Millimetres in DICOM's patient axes. The point may miss a small nodule by a millimetre or
        two.
    outliner : str
        The name of the shipped weights that draw the outline. The default is the newest.

    Returns
    -------
    ndarray of bool
        A mask on the volume's grid.

    Raises
    ------
    ValueError
        If the point lies in plain lung or air.

    Examples
    --------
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
