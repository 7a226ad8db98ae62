"""The DCNN of Vinothkumar et al. (2025)."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from featurekit.extractors._networks.conv_pool import conv_pool
from featurekit.extractors._networks.layers import Network, max_pool, prefers_products

N_FEATURES = 260


class DCNN(Network):
    """Three unpadded convolutions, each pooled: maps of 62, 31, 29, 14, 10 and 5 pixels a side."""

    def __init__(self, n_classes: int, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        self.convs = nnx.List(
            nnx.Conv(channels, filters, (side, side), padding="VALID", dtype=dtype, rngs=rngs)
            for channels, filters, side in [(1, 16, 3), (16, 32, 3), (32, 64, 5)]
        )
        self.dense = nnx.Linear(5 * 5 * 64, N_FEATURES, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(N_FEATURES, n_classes, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        x = pixels[..., None] / 255
        for conv in self.convs:
            x = nnx.relu(_pooled(conv, x, training=key is not None))
        features = nnx.relu(self.dense(x.reshape(len(x), -1)))
        return features, self.head(features)

    def is_all_products(self, side: int) -> bool:
        return all(prefers_products(conv.dtype) for conv in self.convs)


def _pooled(conv: Any, x: jax.Array, training: bool) -> jax.Array:
    """Products are only for training: their rounding depends on an image's place in its batch."""
    if training and prefers_products(conv.dtype):
        return conv_pool(x, conv.kernel[...], stride=1, padding=0)[0] + conv.bias[...]
    return max_pool(conv(x))
