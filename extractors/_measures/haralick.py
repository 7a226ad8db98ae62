"""Statistics of a picture's co-occurring grey levels (Haralick et al., 1973).

They are those of scikit-image's ``graycomatrix`` and ``graycoprops``, all taken at once.
"""

from itertools import product

import cv2
import numpy as np
from scipy.special import entr

from featurekit.extractors._measures.gabor import ANGLES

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
_FIRST, _SECOND = np.indices((LEVELS, LEVELS), float).reshape(2, -1)


def glcm_features(pixels: np.ndarray) -> np.ndarray:
    """Statistics of the pairs of pixels that are both non-zero: (property, distance, angle)."""
    levels = (pixels // (256 // LEVELS) + 1) * (pixels > 0)
    counts = np.array([_pairs(levels, *way).ravel() for way in product(DISTANCES, ANGLES)], float)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def expected(values: np.ndarray) -> np.ndarray:
        return (shares * values).sum(axis=1)

    # The matrices are symmetric, so both levels of a pair have the same mean and variance.
    mean = expected(_FIRST)
    first, second = _FIRST - mean[:, None], _SECOND - mean[:, None]
    variance, covariance = expected(first**2), expected(first * second)
    gaps = np.abs(_FIRST - _SECOND)
    found = {
        "contrast": expected(gaps**2),
        "dissimilarity": expected(gaps),
        "homogeneity": expected(1 / (1 + gaps**2)),
        "energy": np.sqrt(expected(shares)),
        "correlation": np.divide(covariance, variance, np.ones_like(mean), where=variance > 1e-30),
        "mean": mean,
        "variance": variance,
        "entropy": entr(shares).sum(axis=1),
    }
    return np.reshape([found[name] for name in PROPERTIES], (-1, len(DISTANCES), len(ANGLES)))


def _pairs(levels: np.ndarray, distance: int, angle: float) -> np.ndarray:
    """How often each two levels, from 1 up, lie so far apart that way, in either order."""
    down, across = (round(distance * part(angle)) for part in (np.sin, np.cos))
    height, width = len(levels) - down, levels.shape[1] - abs(across)
    if height < 1 or width < 1:
        return np.zeros((LEVELS, LEVELS))
    first = levels[:height, max(-across, 0) :][:, :width]
    second = levels[down:, max(across, 0) :][:, :width]
    counts = cv2.calcHist([first, second], [0, 1], None, [LEVELS] * 2, [1, LEVELS + 1] * 2)
    return counts + counts.T
