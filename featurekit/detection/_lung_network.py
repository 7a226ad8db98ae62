"""The 3-D U-Net that finds the lungs."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

#: The channels at 12, 24 and 48 mm.
_WIDTHS = (24, 48, 72)
_FINEST_WIDTH = 8


class Answer(NamedTuple):
    """What the network says of each scan."""

    #: Each voxel's logits of background, right lung and left lung.
    logits: jax.Array
    #: In voxels of 24 mm: the share of lung, and where that lung lies in an upright chest. That is
    #: (z, y, x) from the middle of the lungs, in units of 100 mm.
    lung_shares: jax.Array
    positions: jax.Array


class LungNetwork(nnx.Module):
    """It takes Hounsfield units in voxels of 6 mm, (scan, z, y, x), each side a multiple of 8."""

    def __init__(self, dtype: Any, rngs: nnx.Rngs) -> None:
        settings: dict[str, Any] = {"dtype": dtype, "rngs": rngs}
        first, second = _WIDTHS[:2]
        self.dtype = dtype
        self.stem = nnx.Linear(2 * 8, first, **settings)
        self.downs = nnx.List([nnx.Linear(8 * a, b, **settings) for a, b in pairwise(_WIDTHS)])
        self.ups = nnx.List([nnx.Linear(b, 8 * a, **settings) for a, b in pairwise(_WIDTHS)])
        self.encoders = nnx.List([_Block(width, **settings) for width in _WIDTHS])
        self.decoders = nnx.List([_Block(width, **settings) for width in _WIDTHS])
        self.last_up = nnx.Linear(first, 8 * _FINEST_WIDTH, **settings)
        self.windows = nnx.Linear(2, _FINEST_WIDTH, **settings)
        self.head = nnx.Linear(_FINEST_WIDTH, 3, **settings)
        self.position_norm = nnx.RMSNorm(second, rngs=rngs)
        self.position = nnx.Linear(second, 3, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, hu: jax.Array) -> Answer:
        # Air is 0 in both windows, as is the padding of a convolution.
        wide, soft = jnp.clip(hu / 1000 + 1, 0, 1.6), jnp.clip(hu / 400 + 0.5, 0, 1)
        windows = jnp.stack([wide, soft], axis=-1).astype(self.dtype)
        levels = [self.encoders[0](self.stem(_folded(windows)))]
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            levels.append(encoder(down(_folded(levels[-1]))))
        levels[-1] = self.decoders[-1](levels[-1])
        for at in reversed(range(len(self.ups))):
            levels[at] = self.decoders[at](levels[at] + _unfolded(self.ups[at](levels[at + 1])))
        finest = _unfolded(self.last_up(levels[0])) + self.windows(windows)
        logits = self.head(nnx.relu(finest)).astype(jnp.float32)
        lung_shares = 1 - coarsened(nnx.softmax(logits))[..., 0]
        positions = self.position(self.position_norm(levels[1].astype(jnp.float32)))
        return Answer(logits, lung_shares, positions)


def coarsened(x: jax.Array) -> jax.Array:
    """The mean of each block of 64 voxels."""
    n, depth, height, width, _ = x.shape
    return x.reshape(n, depth // 4, 4, height // 4, 4, width // 4, 4, -1).mean(axis=(2, 4, 6))


class _Block(nnx.Module):
    """A convolution in each of the three planes. On a CPU that takes half the time of one in 3-D.

    Each voxel is normalised by itself, so the size of a scan does not matter.
    """

    def __init__(self, width: int, **settings: Any) -> None:
        self.convs = nnx.List([nnx.Conv(width, width, (3, 3), **settings) for _ in range(3)])
        self.norm = nnx.RMSNorm(width, epsilon=0.01, **settings)

    def __call__(self, x: jax.Array) -> jax.Array:
        change = self.norm(x)
        for conv in self.convs:
            change = conv(nnx.relu(change)).transpose(0, 2, 3, 1, 4)
        return x + change


def _folded(x: jax.Array) -> jax.Array:
    """Each block of eight voxels as one, with eight times the channels."""
    n, depth, height, width, _ = x.shape
    x = x.reshape(n, depth // 2, 2, height // 2, 2, width // 2, 2, -1)
    return x.transpose(0, 1, 3, 5, 2, 4, 6, 7).reshape(n, depth // 2, height // 2, width // 2, -1)


def _unfolded(x: jax.Array) -> jax.Array:
    """The inverse of `_folded`."""
    n, depth, height, width, _ = x.shape
    x = x.reshape(n, depth, height, width, 2, 2, 2, -1)
    return x.transpose(0, 1, 4, 2, 5, 3, 6, 7).reshape(n, 2 * depth, 2 * height, 2 * width, -1)
