"""From a batch of maps, (n, h, w, channels), to a float32 vector for each."""

import jax
import jax.numpy as jnp

from featurekit.extractors._readout import centre_weights


def mean_pool(maps: jax.Array) -> jax.Array:
    """The mean over all positions. A batch of vectors stays as it is."""
    return maps.mean(tuple(range(1, maps.ndim - 1)), dtype=jnp.float32)


def grid_pool(maps: jax.Array) -> jax.Array:
    """The means of the four quarters, row by row, side by side."""
    height, width = maps.shape[1:3]
    cells = [maps[:, rows, columns] for rows in _halves(height) for columns in _halves(width)]
    return jnp.hstack([mean_pool(cell) for cell in cells])


def centre_pool(maps: jax.Array) -> jax.Array:
    """The mean under a Gaussian at the centre."""
    weights = centre_weights(*maps.shape[1:3])
    return jnp.einsum("hw,nhwc->nc", weights, maps.astype(jnp.float32))


def _halves(size: int) -> tuple[slice, slice]:
    """Both halves take the middle row of an odd size, as PyTorch's adaptive pooling does."""
    return slice(-(-size // 2)), slice(size // 2, None)
