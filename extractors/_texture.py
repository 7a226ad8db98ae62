"""Classical texture: co-occurrence statistics (Haralick et al., 1973) and Gabor responses."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.images import Images, Slice
from featurekit._core.masks import check_masks, have_masks
from featurekit._core.parallel import in_a_process
from featurekit._core.pixels import resize_longer_side
from featurekit.datasets import as_images
from featurekit.extractors._base import Extractor
from featurekit.extractors._measures.gabor import ANGLES, FREQUENCIES
from featurekit.extractors._measures.haralick import DISTANCES, PROPERTIES
from featurekit.extractors._measures.texture import texture_features
from featurekit.preprocessing import find_lungs

_SIDE = 256


def _whole(item: Slice) -> np.ndarray:
    return resize_longer_side(item.load(), _SIDE)


def _lungs_alone(item: Slice) -> np.ndarray:
    """The slice at the working size: at least 1 in the lungs, 0 outside. With none, all of it."""
    original = item.load()
    pixels = resize_longer_side(original, _SIDE)
    if (given := item.region(original.shape)) is None:
        lungs = find_lungs(pixels)[0] > 0
    else:
        lungs = resize_longer_side(given * np.uint8(255), _SIDE) > 127
    return np.maximum(pixels, 1) * lungs if lungs.any() else pixels


@dataclass(eq=False, repr=False)
class TextureExtractor(Extractor):
    """96 co-occurrence and 32 Gabor features of the lungs. It needs no download.

    Parameters
    ----------
    region : {"lungs", "all"}
        ``"lungs"`` is the mask that comes with a slice, from ``LungSegmenter`` or the user, or
        else the lungs as ``lung_mask`` finds them. ``"all"`` is every pixel that is not black,
        and is also what a slice with no lungs gets.
    memory : path, joblib.Memory or None
        Where to cache each image's features.
    n_jobs : int or None
        Workers of joblib, as for ``VGG16Extractor``.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> TextureExtractor().transform(make_phantoms(1, 1).images[:1]).shape
    (1, 128)
    """

    name = "texture"

    region: str = "lungs"
    _: KW_ONLY
    memory: Memory = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and note whether the slices have masks. Nothing is learnt.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.region == "lungs":
            self.masks_given_ = have_masks(as_images(X))
        return super().fit(X, y)

    def _n_features(self) -> int:
        return (len(PROPERTIES) * len(DISTANCES) + 2 * len(FREQUENCIES)) * len(ANGLES)

    def _settings(self) -> dict[str, Any]:
        if self.region not in ("lungs", "all"):
            raise ValueError(f"region must be 'lungs' or 'all', not {self.region!r}")
        return {"region": None}  # It has had its effect on the pixels that an entry is keyed on.

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        check_masks(self, images)
        return super()._vectors(images.map(_lungs_alone if self.region == "lungs" else _whole))

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        return images.each(lambda item: in_a_process(texture_features, item.load()))
