"""U-Net++ (Zhou et al., 2018)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import ConvNorm, max_pool, prefers_products

LEVELS = 5
_NARROW = 8  # The greatest width for `narrow_conv`, which holds a map nine times.


class UNetPlusPlus(nnx.Module):
    """(n, h, w, 1) to node X(0, 4), (n, h, w, ``outputs``). Both sides are multiples of 16.

    X(i, 0) reads X(i − 1, 0), pooled. X(i, j) reads X(i, 0) to X(i, j − 1), joined with
    X(i + 1, j − 1), upsampled. Level i has ``width`` × 2^i filters.
    """

    def __init__(self, width: int, outputs: int, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        nodes = {}
        for i in range(LEVELS):
            filters = width * 2**i
            for j in range(LEVELS - i):
                channels = (j + 2) * filters if j else filters // 2 if i else 1
                last = outputs if j == LEVELS - 1 else filters
                nodes[f"x{i}{j}"] = _Node(channels, filters, last, dtype, rngs)
        self.nodes = nnx.Dict(nodes)
        self.is_narrow = width <= _NARROW and prefers_products(dtype)

    def __call__(self, image: jax.Array, training: bool) -> jax.Array:
        # Swapping the batch with the channels leaves rows and columns on their axes.
        axis = 0 if self.is_narrow else -1
        image = image.swapaxes(axis, -1)
        x: dict[tuple[int, int], jax.Array] = {}
        for j in range(LEVELS):
            for i in range(LEVELS - j):
                if j:
                    earlier = [x[i, k] for k in range(j)]
                    joined = jnp.concatenate([*earlier, _upsample(x[i + 1, j - 1])], axis)
                else:
                    joined = max_pool(x[i - 1, 0]) if i else image
                x[i, j] = self.nodes[f"x{i}{j}"](joined, training, axis)
        return x[0, LEVELS - 1].swapaxes(axis, -1)


class _Node(nnx.Module):
    def __init__(
        self, channels: int, filters: int, outputs: int, dtype: np.dtype, rngs: nnx.Rngs
    ) -> None:
        self.first = ConvNorm(channels, filters, dtype, rngs)
        self.second = ConvNorm(filters, outputs, dtype, rngs)

    def __call__(self, x: jax.Array, training: bool, axis: int) -> jax.Array:
        return nnx.relu(self.second(nnx.relu(self.first(x, training, axis)), training, axis))


def _upsample(x: jax.Array) -> jax.Array:
    return x.repeat(2, axis=1).repeat(2, axis=2)
