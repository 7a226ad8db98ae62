"""The hybrid of VGG16 and U-Net++."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import BatchNorm, Network, dropout, moments, normalise
from featurekit.extractors._networks.unet import UNetPlusPlus
from featurekit.extractors._networks.vgg16 import VGG16
from featurekit.extractors._runtime.weights import WEIGHTS

_VGG, _UNET = 512, 64
N_FEATURES = _VGG + _UNET
_L2 = 0.002


class Hybrid(Network):
    """Pooled VGG16 and pooled U-Net++, then dense 512, ReLU, batch norm, dropout and softmax.

    A ``frozen`` VGG16 is no part of the module: its features come in beside the pixels.
    """

    def __init__(
        self, n_classes: int, width: int, frozen: bool, dtype: np.dtype, rngs: nnx.Rngs
    ) -> None:
        self.vgg = None if frozen else VGG16(0, dtype, rngs)
        self.unet = UNetPlusPlus(width, _UNET, dtype, rngs)
        self.dense = nnx.Linear(N_FEATURES, 512, rngs=rngs)
        self.norm = BatchNorm(512)
        self.head = nnx.Linear(512, n_classes, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        training = key is not None
        vgg = more[0] if self.vgg is None else self.vgg(normalise(pixels, WEIGHTS["vgg16"]))
        unet = self.unet(pixels[..., None] / 255, training).mean((1, 2), dtype=jnp.float32)
        features = jnp.hstack([vgg[:, -_VGG:], unet])
        x = nnx.relu(self.dense(features))
        x = self.norm(x, moments(x) if training else None)
        return features, self.head(dropout(x, 0.4, key))

    def penalty(self) -> jax.Array:
        return _L2 * jnp.square(self.dense.kernel[...]).sum()
