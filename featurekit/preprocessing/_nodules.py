"""The hybrid paper's nodule extraction."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import cv2
import numpy as np

from featurekit._core.checks import check_choice, check_count, check_range
from featurekit._core.images import Images, Slice
from featurekit._core.pixels import disk
from featurekit.preprocessing._base import ImageTransformer
from featurekit.preprocessing._lungs import lung_mask
from featurekit.preprocessing._nine_step import SIDE, largest_regions


@dataclass(eq=False, repr=False)
class NoduleExtractor(ImageTransformer):
    """Keep the dense structures inside the lungs, at their own grey levels, on black.

    The lungs are those of a ``LungSegmenter`` earlier in the Pipeline, or the user's own masks,
    or else ``lung_mask``. With no lungs, the whole slice is searched. The fixed threshold assumes
    a lung window, and a slice with nothing dense in its lungs comes out black.

    Parameters
    ----------
    vessel_filter : {None, "largest", "opening"}
        ``"largest"`` drops the two largest structures, as the paper does, and with them any
        tumour that is larger than the vessels. ``"opening"`` drops what is thinner than a disk.
    threshold : float
        The lowest grey level that counts as dense.
    radius : int
        The disk's radius, in pixels of a 512×512 slice.
    within : {"lungs", "all"}
        Where to look. A large mass on the chest wall or the hilum lies outside the lungs. After a
        ``LungSegmenter``, ``"all"`` searches its whole region and so keeps such a mass, along with
        much of the mediastinum.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> benign, _, normal = NoduleExtractor("opening").transform(make_phantoms(3, 1).images)
    >>> bool(benign.any()), bool(normal.any())
    (True, False)
    """

    vessel_filter: str | None = None
    _: KW_ONLY
    threshold: float = 140
    radius: int = 3
    within: str = "lungs"

    def _check(self) -> None:
        check_choice("vessel_filter", self.vessel_filter, (None, "largest", "opening"))
        check_range("threshold", self.threshold, 1, 255)
        check_count("radius", self.radius)
        check_choice("within", self.within, ("lungs", "all"))

    def _reads_masks(self) -> bool:
        return self.within == "lungs"

    def _apply(self, images: Images) -> Images:
        extract = partial(_nodules, self.vessel_filter, self.threshold, self.radius, self.within)
        return images.map(extract, keep_mask=True)


def _nodules(
    vessel_filter: str | None, threshold: float, radius: int, within: str, item: Slice
) -> np.ndarray:
    pixels = item.load()
    dense = (pixels >= threshold).astype(np.uint8)
    if within == "lungs":
        lungs = lung_mask(pixels) if item.mask is None else item.mask.load() > 0
        dense &= lungs if lungs.any() else True
    if vessel_filter == "largest":
        dense -= largest_regions(dense, 2)
    elif vessel_filter == "opening":
        return pixels * cv2.morphologyEx(dense, cv2.MORPH_OPEN, disk(radius * len(pixels) / SIDE))
    return pixels * dense
