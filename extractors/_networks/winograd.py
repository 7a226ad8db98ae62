"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016), for frozen float32 networks on a CPU.

Each 4×4 tile of the output takes 36 products a pair of channels in place of 144. The transforms
are sums of arrays here, which is the faster form forwards. `conv_pool` has them as matrix products,
whose gradients are the faster.
"""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)


def transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """What goes with `INPUT` for a kernel of this side: the kernel's matrix and the output's."""

    def powers(count: int) -> np.ndarray:
        """Of the points 0, 1, −1, 2, −2 and infinity."""
        return np.vstack([np.vander([0, 1, -1, 2, -2], count, increasing=True), np.eye(count)[-1]])

    return powers(side) / np.c_[[4, -6, -6, 24, 24, 1]], powers(7 - side).T


_KERNEL, _OUTPUT = transforms(3)[0], transforms(3)[1].tolist()


class WinogradConv(nnx.Module):
    """The same function as ``conv``, a 3×3 convolution with stride 1 and "same" padding."""

    def __init__(self, conv: nnx.Conv) -> None:
        kernel = np.asarray(conv.kernel[...])
        spread = np.kron(_KERNEL, _KERNEL).astype(np.float32) @ kernel.reshape(9, -1)
        # Separate arrays, since XLA would copy each slice of a single one on every call.
        self.kernels = nnx.List(nnx.Param(row.reshape(kernel.shape[2:])) for row in spread)
        self.bias = conv.bias

    def __call__(self, x: jax.Array) -> jax.Array:
        n, height, width, channels = x.shape
        down, across = -(-height // 4), -(-width // 4)
        x = jnp.pad(x, ((0, 0), (1, 4 * down - height + 1), (1, 4 * across - width + 1), (0, 0)))
        rows = _mix(INPUT, [x[:, i : i + 4 * down - 3 : 4] for i in range(6)])
        tiles = [
            tile.reshape(-1, channels)
            for row in rows
            for tile in _mix(INPUT, [row[:, :, j : j + 4 * across - 3 : 4] for j in range(6)])
        ]
        products = [
            (tile @ kernel[...]).reshape(n, down, across, -1)
            for tile, kernel in zip(tiles, self.kernels, strict=True)
        ]
        rows = [jnp.stack(_mix(_OUTPUT, products[i : i + 6]), 3) for i in range(0, 36, 6)]
        y = jnp.stack(_mix(_OUTPUT, rows), 2).reshape(n, 4 * down, 4 * across, -1)
        y = y[:, :height, :width]
        return y if self.bias is None else y + self.bias[...]


def _mix(matrix: Sequence[Sequence[float]], parts: list[jax.Array]) -> list[jax.Array]:
    """``matrix @ parts`` as sums of whole arrays, which skips the zeros and needs no transposes."""
    return [
        functools.reduce(operator.add, (w * part for w, part in zip(row, parts, strict=True) if w))
        for row in matrix
    ]
