"""LungCFEx24 (Ishtiaq et al., 2025). The list of layers is our reconstruction."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import (
    ConvNorm,
    Network,
    dropout,
)

_FILTERS = (32, 64, 128, 256)
N_FEATURES = 4096
_L2 = 0.001


class LungCFEx24(Network):
    """24 layers as MATLAB counts them.

    Input, 4 × (convolution, batch norm, ReLU, max pool), global max pool, dense 4096, ReLU,
    dropout, dense, softmax, output. The first convolution has stride 2.
    """

    def __init__(self, n_classes: int, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        # Rounding the pixels themselves would make most of bfloat16's error.
        first = ConvNorm(1, _FILTERS[0], np.dtype(np.float32), rngs, stride=2)
        rest = (ConvNorm(*sizes, dtype, rngs) for sizes in itertools.pairwise(_FILTERS))
        self.blocks = nnx.List([first, *rest])
        self.dense = nnx.Linear(_FILTERS[-1], N_FEATURES, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(N_FEATURES, n_classes, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        x = pixels[..., None] / 255
        for block in self.blocks:
            # ReLU and max pooling commute, and this way round there is a quarter as much to do.
            x = nnx.relu(block.pooled(x, key is not None))
        features = nnx.relu(self.dense(x.max((1, 2))))
        return features, self.head(dropout(features, 0.5, key))

    def is_all_products(self, side: int) -> bool:
        sides = side, side // 4, side // 8, side // 16
        return all(block.is_tiled(s) for block, s in zip(self.blocks, sides, strict=True))

    def penalty(self) -> jax.Array | float:
        layers: list[Any] = [*(block.conv for block in self.blocks), self.dense, self.head]
        return _L2 / 2 * sum(jnp.square(layer.kernel[...]).sum() for layer in layers)
