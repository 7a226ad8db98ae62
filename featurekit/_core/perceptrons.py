"""Small perceptrons whose weights ship as plain arrays."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit


def apply_perceptron(
    weights: Mapping[str, np.ndarray], network: str, values: np.ndarray
) -> np.ndarray:
    """One number from 0 to 1 for each row of ``values``, whose last axis has the features.

    ``weights`` has the network's layers, as ``<network>.0.weights``, ``<network>.0.bias`` and so
    on.
    """
    shape, values = values.shape[:-1], values.reshape(-1, values.shape[-1])
    for layer in range(sum(name.startswith(network) for name in weights) // 2):
        matrix, bias = (weights[f"{network}.{layer}.{part}"] for part in ("weights", "bias"))
        values = (np.maximum(values, 0, out=values) if layer else values) @ matrix
        values += bias
    return expit(values).reshape(shape)
