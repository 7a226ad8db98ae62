"""The texture of one picture."""

import numpy as np

from featurekit.extractors._measures.gabor import gabor_features
from featurekit.extractors._measures.haralick import glcm_features


def texture_features(pixels: np.ndarray) -> np.ndarray:
    """Those of co-occurrence, and then Gabor's."""
    parts = glcm_features(pixels), gabor_features(pixels)
    return np.concatenate(parts, axis=None, dtype=np.float32)
