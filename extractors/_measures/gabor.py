"""The responses of a picture to Gabor filters, as scikit-image defines them.

Such a filter is a round Gaussian times a wave, and so the product of one along the rows and one
down the columns. To apply those in turn takes half the time of a Fourier transform.
"""

import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import convolution_matrix
from skimage.filters import gabor_kernel

from featurekit._core.pixels import bounds

FREQUENCIES = (0.05, 0.1, 0.2, 0.4)
ANGLES = tuple(np.radians([0, 45, 90, 135]))
_STRIP = 8  # Products of this size are too small for BLAS to share between threads.
_MARGIN = 34  # How far the filter of the lowest frequency reaches.


def gabor_features(pixels: np.ndarray) -> np.ndarray:
    """The magnitude's mean and deviation over the non-zero pixels: (2, frequency, angle).

    The filters see their mean in place of the other pixels, so the outline is not an edge.
    """
    features = np.zeros((2, len(FREQUENCIES), len(ANGLES)))
    if not pixels.any():
        return features
    pixels = pixels[bounds(pixels)]
    pixels = np.pad(pixels, [(0, -side % _STRIP) for side in pixels.shape])
    inside, count = pixels > 0, np.count_nonzero(pixels)
    filters = _Filters(np.where(inside, pixels - pixels[inside].mean(), 0))
    for row, frequency in enumerate(FREQUENCIES):
        for column, magnitude in enumerate(filters.magnitudes(frequency)):
            mean = cv2.norm(magnitude, cv2.NORM_L1, pixels) / count
            mean_square = cv2.norm(magnitude, cv2.NORM_L2SQR, pixels) / count
            features[:, row, column] = mean, math.sqrt(max(mean_square - mean**2, 0))
    return features


class _Filters:
    """Filters one picture, with zeros beyond its edge. Its sides are multiples of `_STRIP`."""

    def __init__(self, picture: np.ndarray) -> None:
        height, width = picture.shape
        longest = _STRIP + 2 * _MARGIN
        padded = np.pad(picture.astype(np.float32), [(0, 0), (_MARGIN, _MARGIN)])
        self._columns = sliding_window_view(padded, (height, longest))[0, ::_STRIP]
        # Each filter along the rows writes here, and those down the columns read it.
        between = np.zeros((height + 2 * _MARGIN, width), np.float32)
        self._written = between[_MARGIN:-_MARGIN].reshape(height, -1, _STRIP).swapaxes(0, 1)
        self._rows = sliding_window_view(between, (longest, width))[::_STRIP, 0]
        # Fresh memory for each result would cost a third as much as to compute it.
        self._maps = np.empty((6, height, width), np.float32)

    def magnitudes(self, frequency: float) -> Iterator[np.ndarray]:
        """That of the response at each of the `ANGLES`. Each is overwritten by the next."""
        cosine, sine, bell = _bands(frequency, ANGLES[0])
        waves = _bands(frequency, ANGLES[1])[:2]
        real, imaginary, cos_cos, cos_sin, sin_cos, sin_sin = self._maps

        self._filter(cosine, [bell], [real])
        self._filter(sine, [bell], [imaginary])
        yield _magnitude(real, imaginary)
        # Both diagonals come from four products, as the cosine and sine of a sum or a difference.
        self._filter(waves[0], waves, [cos_cos, cos_sin])
        self._filter(waves[1], waves, [sin_cos, sin_sin])
        np.subtract(cos_cos, sin_sin, out=real)
        np.add(cos_sin, sin_cos, out=imaginary)
        yield _magnitude(real, imaginary)
        self._filter(bell, [cosine, sine], [real, imaginary])
        yield _magnitude(real, imaginary)
        np.add(cos_cos, sin_sin, out=real)
        np.subtract(cos_sin, sin_cos, out=imaginary)
        yield _magnitude(real, imaginary)

    def _filter(self, across: np.ndarray, down: list[np.ndarray], out: list[np.ndarray]) -> None:
        """Apply one filter along the rows, and then each of some as long down the columns."""
        unused = (self._rows.shape[1] - len(across)) // 2
        reached = slice(unused, unused + len(across))
        np.matmul(self._columns[..., reached], across, out=self._written)
        for band, result in zip(down, out, strict=True):
            np.matmul(
                band.T, self._rows[:, reached], out=result.reshape(len(self._rows), _STRIP, -1)
            )


def _magnitude(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """It overwrites both. OpenCV's is quicker, but rounds by where its arrays lie in memory."""
    np.square(real, out=real)
    real += np.square(imaginary, out=imaginary)
    return np.sqrt(real, out=real)


@functools.cache
def _bands(frequency: float, angle: float) -> list[np.ndarray]:
    """The real and imaginary part of a filter's factor along the rows, and the real one down.

    Each is a matrix that gives a whole strip of the result, which is faster than a convolution.
    """
    kernel = gabor_kernel(frequency, angle)
    middle = len(kernel) // 2
    scale = np.sqrt(kernel[middle, middle].real)
    factors = kernel[middle].real, kernel[middle].imag, kernel[:, middle].real
    return [convolution_matrix(factor / scale, _STRIP).astype(np.float32) for factor in factors]
