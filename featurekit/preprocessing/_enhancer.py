"""The entropy paper's enhancement."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import cv2
import numpy as np

from featurekit._core.checks import check_choice, check_count, check_range
from featurekit._core.images import Images, Slice
from featurekit.preprocessing._base import ImageTransformer


@dataclass(eq=False, repr=False)
class Enhancer(ImageTransformer):
    """Take the negative, then threshold each pixel against its neighbourhood.

    The negative is ``255 − x``. The threshold gives 255 where a pixel exceeds the mean of its
    block less ``offset``, and 0 elsewhere.

    Parameters
    ----------
    negative, adaptive_threshold : bool
        Which of the two steps to take.
    block_size : int
        The side of the block in pixels: odd, and at least 3.
    offset : float
        In grey levels. Above the noise, it leaves even areas white.

    Examples
    --------
    >>> dot = np.array([[0, 0, 200, 0, 0]], np.uint8)
    >>> Enhancer(adaptive_threshold=False).transform([dot])[0].tolist()
    [[255, 255, 55, 255, 255]]
    >>> Enhancer().transform([dot])[0].tolist()
    [[255, 255, 0, 255, 255]]
    """

    negative: bool = True
    adaptive_threshold: bool = True
    _: KW_ONLY
    block_size: int = 31
    offset: float = 5

    def _check(self) -> None:
        check_choice("negative", self.negative, (True, False))
        check_choice("adaptive_threshold", self.adaptive_threshold, (True, False))
        check_count("block_size", self.block_size, 3)
        if self.block_size % 2 == 0:
            raise ValueError(f"block_size must be odd, not {self.block_size!r}")
        check_range("offset", self.offset, -255, 255)

    def _apply(self, images: Images) -> Images:
        block_size = int(self.block_size) if self.adaptive_threshold else None
        return images.map(partial(_enhance, self.negative, block_size, self.offset), keep_mask=True)


def _enhance(negative: bool, block_size: int | None, offset: float, item: Slice) -> np.ndarray:
    pixels = np.invert(item.load()) if negative else item.load()
    if block_size is None:
        return pixels
    return cv2.adaptiveThreshold(
        pixels, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, block_size, offset
    )
