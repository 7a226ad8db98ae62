"""Layers that several networks share."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from featurekit.extractors._networks.conv_pool import conv_pool
from featurekit.extractors._networks.narrow_conv import narrow_conv
from featurekit.extractors._runtime import device
from featurekit.extractors._runtime.weights import WeightsRecord

#: What a frozen network returns. Compiling drops whatever is not read.
Activations = dict[str, jax.Array]


class Network(nnx.Module):
    """A classifier that the training loop can train."""

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Run the network on a batch.

        Parameters
        ----------
        pixels : JAX array of shape (n, h, w)
            Grey levels from 0 to 255.
        *more : JAX array
            Any further inputs that the network takes for each image.
        key : JAX random key, optional
            It is given in training, and None otherwise.

        Returns
        -------
        features, logits : JAX array
            One row of each for every image.
        """
        raise NotImplementedError

    def penalty(self) -> jax.Array | float:
        """Compute what regularisation adds to the loss.

        Returns
        -------
        JAX array or float
            One number. The default is 0.
        """
        return 0.0

    def is_all_products(self, side: int) -> bool:
        """Tell whether every convolution is done as matrix products.

        Parameters
        ----------
        side : int
            The side of the images, in pixels.

        Returns
        -------
        bool
            The default is False.
        """
        return False


def prefers_products(dtype: DTypeLike | None) -> bool:
    """Whether matrix products would train faster than XLA's convolutions, here and in this type."""
    return device.on_cpu() and dtype == np.float32


class ConvNorm(nnx.Module):
    """A 3×3 convolution and batch normalisation."""

    def __init__(
        self, channels: int, filters: int, dtype: np.dtype, rngs: nnx.Rngs, stride: int = 1
    ) -> None:
        self.conv = nnx.Conv(
            channels, filters, (3, 3), stride, padding=1, use_bias=False, dtype=dtype, rngs=rngs
        )
        self.norm = BatchNorm(filters)
        self.stride = stride

    def __call__(self, x: jax.Array, training: bool, axis: int = -1) -> jax.Array:
        """``axis`` is that of the channels: (n, h, w, c), or with 0, `narrow_conv`'s maps."""
        x = self.conv(x) if axis else narrow_conv(x, self.conv.kernel[...])
        return self.norm(x, moments(x, axis=axis) if training else None, axis)

    def is_tiled(self, *sides: int) -> bool:
        """Whether `pooled` gives such maps to `conv_pool`. The norm needs its tiles to fit."""
        return prefers_products(self.conv.dtype) and all(side % 4 == 0 for side in sides)

    def pooled(self, x: jax.Array, training: bool) -> jax.Array:
        """``max_pool(self(x))``, pooling first so that a quarter as much is normalised.

        A negative scale turns the order round, so those filters are negated for the pooling.
        """
        sign = jnp.where(self.norm.scale[...] < 0, -1.0, 1.0)
        conv = nnx.clone(self.conv)
        conv.kernel = nnx.Param(conv.kernel[...] * sign)
        if self.is_tiled(*x.shape[1:3]):
            x, unpooled = conv_pool(x, conv.kernel[...], self.stride, padding=1)
        else:
            unpooled = [conv(x)]
            x = max_pool(*unpooled)
        mean, var = moments(*unpooled)
        return self.norm(x * sign.astype(x.dtype), (mean * sign, var) if training else None)


def moments(*parts: jax.Array, axis: int = -1) -> tuple[jax.Array, jax.Array]:
    """The mean and variance of each channel over all parts. Channels are the last axis or 0."""
    channels = parts[0].shape[axis]
    shape, along = ((-1, channels), 0) if axis else ((channels, -1), 1)
    flat = [x.astype(jnp.float32).reshape(shape) for x in parts]
    count = sum(x.shape[along] for x in flat)
    mean = jnp.asarray(sum(x.sum(along) for x in flat)) / count
    square = sum((x * x).sum(along) for x in flat) / count
    return mean, jnp.maximum(square - mean * mean, 0)


class BatchNorm(nnx.Module):
    """Batch normalisation whose running averages are right from the first step on."""

    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.mean = nnx.BatchStat(jnp.zeros(channels))
        self.var = nnx.BatchStat(jnp.ones(channels))
        self.steps = nnx.BatchStat(jnp.zeros(()))

    def __call__(
        self, x: jax.Array, batch: tuple[jax.Array, jax.Array] | None, axis: int = -1
    ) -> jax.Array:
        """Normalise by the ``batch``'s moments while training, else by their running averages."""
        mean, var = batch or (self.mean[...], self.var[...])
        if batch:
            self.steps[...] += 1
            share = jnp.maximum(0.1, 1 / self.steps[...])
            self.mean[...] += share * (mean - self.mean[...])
            self.var[...] += share * (var - self.var[...])
        gain, bias = self.scale[...] * jax.lax.rsqrt(var + 1e-5), self.bias[...]
        others = np.delete(range(x.ndim), axis).tolist()
        mean, gain, bias = (jnp.expand_dims(vector, others) for vector in (mean, gain, bias))
        return ((x - mean) * gain + bias).astype(x.dtype)


def max_pool(x: jax.Array) -> jax.Array:
    """2×2 max pooling of (n, h, w, c). An odd last row or column is dropped.

    Its gradient is written out, since XLA's own takes longer on a CPU than the convolutions do.
    """
    return _pool(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2])


def _corners(x: jax.Array) -> list[jax.Array]:
    return [x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)]


@jax.custom_vjp
def _pool(x: jax.Array) -> jax.Array:
    a, b, c, d = _corners(x)
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


def _pool_forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    # XLA would recompute ``_pool``, and all before it, inside the next layer's slow transpose.
    y = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    a, b, c, _ = _corners(x)
    return y, jnp.where(a == y, 0, jnp.where(b == y, 1, jnp.where(c == y, 2, 3)))


def _pool_backward(winner: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    n, h, w, c = gradient.shape
    corner = jnp.arange(4).reshape(2, 1, 2, 1)
    spread = jnp.where(winner[:, :, None, :, None] == corner, gradient[:, :, None, :, None], 0)
    return (spread.reshape(n, 2 * h, 2 * w, c),)


_pool.defvjp(_pool_forward, _pool_backward)


def dropout(x: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    """Zero a share ``rate`` of the values while training, and scale up the rest."""
    return x if key is None else x * jax.random.bernoulli(key, 1 - rate, x.shape) / (1 - rate)


def normalise(pixels: jax.Array, record: WeightsRecord) -> jax.Array:
    """Grey levels 0..255, (n, h, w), as the three channels that the weights expect."""
    grey = pixels.astype(jnp.float32)[..., None] / 255
    return (grey - jnp.array(record.mean)) / jnp.array(record.deviation)
