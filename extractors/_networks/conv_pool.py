"""A convolution and 2×2 max pooling as matrix products, for training in float32 on a CPU.

XLA's gradients of a convolution are slow there, and those of a product are not. Maps are cut into
tiles, and the place within a tile is the leading axis, so that pooling compares whole arrays.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from featurekit.extractors._networks import winograd


def conv_pool(
    x: jax.Array, kernel: jax.Array, stride: int, padding: int
) -> tuple[jax.Array, list[jax.Array]]:
    """The pooled convolution of ``x``, (n, h, w, channels), with a 3×3 or 5×5 kernel.

    Also returns the values before pooling, in parts, with only the filters in order. They are
    those of whole tiles, so at sizes that tiles do not divide there are more or fewer.
    """
    side, _, channels, filters = kernel.shape
    height, width = (((size + 2 * padding - side) // stride + 1) // 2 for size in x.shape[1:3])
    is_direct = stride > 1 or channels == 1
    windows = 1 if is_direct else (7 - side) // 2  # Pooling windows along a tile's side.
    grid, step = (-(-height // windows), -(-width // windows)), 2 * windows * stride
    pooled, unpooled = [], []
    # XLA gives many of these products one thread, but runs the two halves side by side.
    for half in jnp.array_split(x, min(2, len(x))):
        tiles = _tiles(half, grid, step - stride + side, step, padding)
        corners = _directly(tiles, kernel, stride) if is_direct else _by_winograd(tiles, kernel)
        largest = _largest(corners).reshape(windows, windows, -1, *grid, filters)
        pooled.append(largest.transpose(2, 3, 0, 4, 1, 5))
        unpooled.append(corners)
    whole = jnp.concatenate(pooled).reshape(len(x), grid[0] * windows, -1, filters)
    return whole[:, :height, :width], unpooled


def _tiles(x: jax.Array, grid: tuple[int, int], side: int, step: int, padding: int) -> jax.Array:
    """A grid of overlapping squares, ``step`` apart: (side, side, tiles, channels)."""
    n, height, width, channels = x.shape
    down, across = (count + (side - 1) // step for count in grid)
    ends = 0, down * step - height - padding, across * step - width - padding, 0
    x = jax.lax.pad(
        x, np.float32(0), list(zip((0, padding, padding, 0), ends, (0,) * 4, strict=True))
    )
    x = x.reshape(n, down, step, across, step, channels).transpose(2, 4, 0, 1, 3, 5)
    for axis, count in enumerate(grid):
        parts = [
            jax.lax.slice_in_dim(
                jax.lax.slice_in_dim(x, shift, shift + count, axis=3 + axis),
                0,
                min(step, side - start),
                axis=axis,
            )
            for shift, start in enumerate(range(0, side, step))
        ]
        x = jnp.concatenate(parts, axis)
    return x.reshape(side, side, -1, channels)


def _by_winograd(tiles: jax.Array, kernel: jax.Array) -> jax.Array:
    """The four corners of each pooling window: (4, windows, filters)."""
    side, _, channels, filters = kernel.shape
    for_input, for_kernel, for_output = (
        np.kron(matrix, matrix).astype(np.float32)
        for matrix in (winograd.INPUT, *winograd.transforms(side))
    )
    # A tile's outputs, ordered by their corner of a pooling window and then by the window.
    windows = (7 - side) // 2
    for_output = for_output.reshape(windows, 2, windows, 2, 36).transpose(1, 3, 0, 2, 4)
    inputs = jnp.dot(for_input, tiles.reshape(36, -1)).reshape(36, -1, channels)
    weights = jnp.dot(for_kernel, kernel.reshape(side * side, -1)).reshape(36, channels, filters)
    outputs = jnp.dot(for_output.reshape(-1, 36), (inputs @ weights).reshape(36, -1))
    return outputs.reshape(4, -1, filters)


def _directly(tiles: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The same, where a tile is one window."""
    side, _, channels, filters = kernel.shape
    corners = [slice(start, start + stride + 1, stride) for start in range(side)]
    patches = jnp.stack([tiles[rows, columns] for rows in corners for columns in corners])
    patches = jnp.moveaxis(patches, -1, 1).reshape(side * side * channels, -1)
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
