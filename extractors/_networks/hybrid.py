"""The hybrid of VGG16 and U-Net++."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.extractors._networks.layers import BatchNorm, Network, dropout, moments, normalise
from featurekit.extractors._networks.pooling import mean_pool
from featurekit.extractors._networks.unet import UNetPlusPlus
from featurekit.extractors._networks.vgg16 import VGG16
from featurekit.extractors._runtime.weights import WeightsRecord

_VGG, _UNET = 512, 64
N_FEATURES = _VGG + _UNET
_L2 = 0.002


class Hybrid(Network):
    """Pooled VGG16 and pooled U-Net++, then dense 512, ReLU, batch norm, dropout and softmax.

    ``fine_tuned`` is the checkpoint that VGG16 starts from. With None, VGG16 is frozen and no part
    of the module: its features come in beside the pixels.
    """

    def __init__(
        self,
        n_classes: int,
        width: int,
        fine_tuned: WeightsRecord | None,
        dtype: np.dtype,
        rngs: nnx.Rngs,
    ) -> None:
        self.checkpoint = fine_tuned
        self.vgg = None if fine_tuned is None else VGG16(["pool5"], dtype, rngs)
        self.unet = UNetPlusPlus(width, _UNET, dtype, rngs)
        self.dense = nnx.Linear(N_FEATURES, 512, rngs=rngs)
        self.norm = BatchNorm(512)
        self.head = nnx.Linear(512, n_classes, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        training = key is not None
        if self.vgg is None or self.checkpoint is None:
            vgg = more[0]
        else:
            vgg = mean_pool(self.vgg(normalise(pixels, self.checkpoint))["pool5"])
        features = jnp.hstack([vgg, mean_pool(self.unet(pixels[..., None] / 255, training))])
        x = nnx.relu(self.dense(features))
        x = self.norm(x, moments(x) if training else None)
        return features, self.head(dropout(x, 0.4, key))

    def is_all_products(self, side: int) -> bool:
        return self.vgg is None and self.unet.is_narrow

    def penalty(self) -> jax.Array:
        return _L2 * jnp.square(self.dense.kernel[...]).sum()
