"""The DCNN paper's noise removal, which it does not specify."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from featurekit._core.checks import check_count
from featurekit._core.images import Images, Slice
from featurekit.preprocessing._base import ImageTransformer


@dataclass(eq=False, repr=False)
class Denoiser(ImageTransformer):
    """Replace each pixel with the median of the square around it.

    Parameters
    ----------
    radius : int
        How many pixels the square reaches on each side. A radius of 1 gives a 3×3 square.

    Examples
    --------
    >>> speck = np.array([[9, 9, 9], [9, 200, 9], [9, 9, 9]], np.uint8)
    >>> Denoiser().transform([speck])[0].tolist()
    [[9, 9, 9], [9, 9, 9], [9, 9, 9]]
    """

    radius: int = 1

    def _check(self) -> None:
        check_count("radius", self.radius)

    def _apply(self, images: Images) -> Images:
        return images.map(partial(_median, 2 * int(self.radius) + 1), keep_mask=True)


def _median(side: int, item: Slice) -> np.ndarray:
    return cv2.medianBlur(item.load(), side)
