"""A 3×3 convolution of few channels as one matrix product, for training in float32 on a CPU.

A few channels do not fill a vector register, so maps are (channels, h, w, n). Of the input and the
output, only the one with fewer channels is held nine times, once for each place in the kernel.
"""

import jax
import jax.numpy as jnp
import numpy as np


def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """(channels, h, w, n) to (filters, h, w, n), with padding 1."""
    *_, channels, filters = kernel.shape
    if channels <= filters:
        return (kernel.reshape(-1, filters).T @ _patches(x)).reshape(filters, *x.shape[1:])
    products = kernel.swapaxes(2, 3).reshape(-1, channels) @ x.reshape(channels, -1)
    products = products.reshape(3, 3, filters, *x.shape[1:])
    y = sum(_shifted(products[i, j], i, j) for i, j in np.ndindex(3, 3))
    return jnp.reshape(y, (filters, *x.shape[1:]))


def _patches(x: jax.Array) -> jax.Array:
    """(9 × channels, pixels)."""
    return jnp.concatenate([_shifted(x, i, j) for i, j in np.ndindex(3, 3)]).reshape(9 * len(x), -1)


def _shifted(x: jax.Array, i: int, j: int) -> jax.Array:
    """What the kernel's place (i, j) sees, as (channels, h, w × n)."""
    channels, height, width, n = x.shape
    # With the reshape in between, XLA pads once. Without it, each slice tests every pixel's place.
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))).reshape(channels, height + 2, -1)
    return padded[:, i : i + height, j * n : (j + width) * n]


def _turned(kernel: jax.Array) -> jax.Array:
    """The kernel of the transposed convolution."""
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _backward(inputs: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    def correlate(few: jax.Array, many: jax.Array) -> jax.Array:
        return (_patches(few) @ many.reshape(len(many), -1).T).reshape(3, 3, len(few), len(many))

    x, kernel = inputs
    of_kernel = correlate(x, dy) if len(x) < len(dy) else _turned(correlate(dy, x))
    return _convolve(dy, _turned(kernel)), of_kernel


narrow_conv = jax.custom_vjp(_convolve)
narrow_conv.defvjp(lambda x, kernel: (_convolve(x, kernel), (x, kernel)), _backward)
