"""Classical texture: co-occurrence statistics (Haralick et al., 1973) and Gabor responses."""

import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import fft
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import gabor_kernel

from featurekit._core.cache import Memory
from featurekit._core.images import Images, Slice
from featurekit._core.masks import check_masks, have_masks
from featurekit._core.pixels import resize_longer_side
from featurekit.datasets import as_images
from featurekit.extractors._base import Extractor
from featurekit.preprocessing import find_lungs

LEVELS = 32
PROPERTIES = (
    "contrast",
    "dissimilarity",
    "homogeneity",
    "energy",
    "correlation",
    "mean",
    "variance",
    "entropy",
)
DISTANCES = (1, 2, 4)
ANGLES = tuple(np.radians([0, 45, 90, 135]))
FREQUENCIES = (0.05, 0.1, 0.2, 0.4)
_SIDE = 256
# That side and the widest kernel's radius, rounded up: no filter wraps around.
_CANVAS = (300, 300)


def glcm_features(pixels: np.ndarray) -> np.ndarray:
    """Statistics of the pairs of pixels that are both non-zero: (property, distance, angle)."""
    levels = (pixels // (256 // LEVELS) + 1) * (pixels > 0)
    counts = graycomatrix(levels, DISTANCES, ANGLES, LEVELS + 1, symmetric=True)[1:, 1:]
    return np.stack([graycoprops(counts, name) for name in PROPERTIES])


def gabor_features(pixels: np.ndarray) -> np.ndarray:
    """The magnitude's mean and deviation over the non-zero pixels: (2, frequency, angle).

    The filters see their mean in place of the other pixels, so the outline is not an edge.
    """
    inside = pixels > 0
    if not inside.any():
        return np.zeros((2, len(FREQUENCIES), len(ANGLES)))
    centred = np.where(inside, pixels - pixels[inside].mean(), 0).astype(np.float32)
    spectrum = fft.fft2(centred, _CANVAS)
    where = np.ravel_multi_index(np.nonzero(inside), _CANVAS)
    responses = np.abs([fft.ifft2(spectrum * gabor).take(where) for gabor in _gabor_spectra()])
    return np.reshape([responses.mean(1), responses.std(1)], (2, len(FREQUENCIES), len(ANGLES)))


@functools.cache
def _gabor_spectra() -> list[np.ndarray]:
    spectra = []
    for frequency in FREQUENCIES:
        for angle in ANGLES:
            kernel = gabor_kernel(frequency, angle)
            canvas = np.zeros(_CANVAS, np.complex64)
            canvas[np.ix_(*(np.arange(side) - side // 2 for side in kernel.shape))] = kernel
            spectra.append(fft.fft2(canvas))
    return spectra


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
        Worker processes. Each uses one core.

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
        """Check the parameters, and note whether masks were given. Nothing is learnt."""
        if self.region == "lungs":
            self.masks_given_ = have_masks(as_images(X))
        return super().fit(X, y)

    def _n_features(self) -> int:
        return (len(PROPERTIES) * len(DISTANCES) + 2 * len(FREQUENCIES)) * len(ANGLES)

    def _settings(self) -> dict[str, Any]:
        if self.region not in ("lungs", "all"):
            raise ValueError(f"region must be 'lungs' or 'all', not {self.region!r}")
        return {}

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        check_masks(self, images)
        # Entries are keyed on the masked pixels, so a slice with another mask has another entry.
        return super()._vectors(images.map(_lungs_alone if self.region == "lungs" else _whole))

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        for pixels in images:
            parts = glcm_features(pixels), gabor_features(pixels)
            yield np.concatenate(parts, axis=None, dtype=np.float32)
