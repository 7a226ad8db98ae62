"""A 3×3 convolution and 2×2 max pooling as matrix products, for training in float32 on a CPU.

XLA's gradients of a convolution are slow there, and those of a product are not. Maps are cut into
4×4 tiles, and the place within a tile is the leading axis, so that pooling compares whole arrays.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from featurekit.extractors._networks import winograd

_INPUT, _KERNEL, _OUTPUT = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (winograd.INPUT, winograd.KERNEL, winograd.OUTPUT)
)
# A tile's 16 outputs, ordered by their corner of a pooling window and then by the window.
_OUTPUT = _OUTPUT.reshape(2, 2, 2, 2, 36).transpose(1, 3, 0, 2, 4).reshape(16, 36)


def can_tile(shape: tuple[int, ...]) -> bool:
    """Whether `conv_pool` takes maps of this shape, (n, h, w, ...)."""
    return shape[0] % 2 == shape[1] % 4 == shape[2] % 4 == 0


def conv_pool(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, list[jax.Array]]:
    """The pooled convolution of ``x``, with padding 1 and a stride of 1 or 2.

    Also returns the values before pooling, in two equal parts, with only the filters in order.
    """
    n, height, width, _ = x.shape
    convolve, windows = {1: (_by_winograd, 2), 2: (_with_stride_2, 1)}[stride]
    # XLA gives many of these products one thread, but runs the two halves side by side.
    halves = [convolve(_tiles(half), kernel) for half in jnp.split(x, 2)]
    shape = windows, windows, n // 2, height // 4, width // 4, -1
    pooled = [_largest(half).reshape(shape).transpose(2, 3, 0, 4, 1, 5) for half in halves]
    return jnp.concatenate(pooled).reshape(
        n, height // 4 * windows, width // 4 * windows, -1
    ), halves


def _tiles(x: jax.Array) -> jax.Array:
    """Each 4×4 tile with the pixels around it: (6, 6, tiles, channels)."""
    n, height, width, channels = x.shape
    tiles = x.reshape(n, height // 4, 4, width // 4, 4, channels).transpose(2, 4, 0, 1, 3, 5)
    for axis in (0, 1):
        first, _, last = jnp.split(tiles, [1, 3], axis)
        before, after = _shifted(last, 3 + axis, 1), _shifted(first, 3 + axis, -1)
        tiles = jnp.concatenate([before, tiles, after], axis)
    return tiles.reshape(6, 6, -1, channels)


def _shifted(x: jax.Array, axis: int, by: int) -> jax.Array:
    widths = [(by, -by, 0) if own == axis else (0, 0, 0) for own in range(x.ndim)]
    return jax.lax.pad(x, np.float32(0), widths)


def _by_winograd(tiles: jax.Array, kernel: jax.Array) -> jax.Array:
    """The four corners of each pooling window: (4, windows, filters)."""
    *_, channels, filters = kernel.shape
    inputs = (_INPUT @ tiles.reshape(36, -1)).reshape(36, -1, channels)
    weights = (_KERNEL @ kernel.reshape(9, -1)).reshape(36, channels, filters)
    return jnp.dot(_OUTPUT, (inputs @ weights).reshape(36, -1)).reshape(4, -1, filters)


def _with_stride_2(tiles: jax.Array, kernel: jax.Array) -> jax.Array:
    """The same, where a tile is one window."""
    *_, channels, filters = kernel.shape
    patches = jnp.stack([tiles[i : i + 3 : 2, j : j + 3 : 2] for i, j in np.ndindex(3, 3)])
    patches = jnp.moveaxis(patches, -1, 1).reshape(9 * channels, -1)
    return (patches.T @ kernel.reshape(-1, filters)).reshape(4, -1, filters)


@jax.custom_vjp
def _largest(corners: jax.Array) -> jax.Array:
    """``corners.max(0)``, without XLA's slow reductions along a leading axis."""
    return functools.reduce(jnp.maximum, corners)


def _largest_backward(corners: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    largest = _largest(corners)
    ties = sum((corner == largest).astype(gradient.dtype) for corner in corners)
    return (jnp.where(corners == largest, gradient / ties, 0),)


_largest.defvjp(lambda corners: (_largest(corners), corners), _largest_backward)
