"""Random changes to training images, drawn on the device."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class Augmentation:
    """The most that each change may be, either way. Angles are in degrees, the rest fractions."""

    rotation: float = 0.0
    shift: float = 0.0
    shear: float = 0.0
    zoom: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    #: The deviation of Gaussian noise, as a fraction of white.
    noise: float = 0.0
    #: Whether to mirror half of the images, left to right.
    flip: bool = False


@functools.partial(jax.jit, static_argnums=0)
def augment(limits: Augmentation, pixels: jax.Array, key: jax.Array) -> jax.Array:
    """Change each of (n, s, s) uint8 images in its own way, filling with the nearest pixel."""
    n, size, _ = pixels.shape
    draw_key, noise_key = jax.random.split(key)
    draws = jax.random.uniform(draw_key, (8, n, 1, 1), minval=-1)
    turn, down, across, shear, zoom, mirror, brightness, contrast = draws

    centre = (size - 1) / 2
    steps = (jnp.arange(size) - centre) * (1 + limits.zoom * zoom)
    y, x = steps.swapaxes(1, 2), jnp.where(limits.flip & (mirror < 0), -steps, steps)
    x = x + limits.shear * shear * y
    angle = jnp.radians(limits.rotation * turn)
    rows = centre + limits.shift * size * down + jnp.cos(angle) * y - jnp.sin(angle) * x
    columns = centre + limits.shift * size * across + jnp.sin(angle) * y + jnp.cos(angle) * x
    grey = jax.vmap(_sample)(pixels, rows, columns)

    if limits.contrast:
        grey += (grey - grey.mean((1, 2), keepdims=True)) * limits.contrast * contrast
    grey *= 1 + limits.brightness * brightness
    if limits.noise:
        grey += 255 * limits.noise * jax.random.normal(noise_key, grey.shape)
    return jnp.clip(grey, 0, 255)


def _sample(pixels: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Bilinear interpolation. A pixel's four neighbours are packed into a word: one lookup."""
    size = len(pixels)
    wide = jnp.pad(pixels, (0, 1)).astype(jnp.uint32)
    words = wide[:-1, :-1] | wide[:-1, 1:] << 8 | wide[1:, :-1] << 16 | wide[1:, 1:] << 24
    rows, columns = jnp.clip(rows, 0, size - 1), jnp.clip(columns, 0, size - 1)
    top, left = rows.astype(jnp.int32), columns.astype(jnp.int32)
    found = words.ravel().at[top * size + left].get(mode="promise_in_bounds")
    a, b, c, d = ((found >> shift & 255).astype(jnp.float32) for shift in (0, 8, 16, 24))
    upper, lower = a + (b - a) * (columns - left), c + (d - c) * (columns - left)
    return upper + (lower - upper) * (rows - top)
