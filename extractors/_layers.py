"""Layers that several networks share."""

import jax
import jax.numpy as jnp


def max_pool(x: jax.Array) -> jax.Array:
    """2×2 max pooling of (n, h, w, c). An odd last row or column is dropped."""
    h, w = x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
    a, b, c, d = (x[:, i:h:2, j:w:2] for i in (0, 1) for j in (0, 1))
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
