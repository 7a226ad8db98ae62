"""ResNet-50 (He et al., 2016), with each stride on the 3×3 convolution as timm has it."""

import jax
import numpy as np
from flax import nnx

from featurekit.extractors._networks.folding import conv_and_norm
from featurekit.extractors._networks.layers import Activations


class Bottleneck(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, dtype: np.dtype) -> None:
        self.conv1, self.bn1 = conv_and_norm(inputs, width, (1, 1), dtype=dtype)
        self.conv2, self.bn2 = conv_and_norm(width, width, (3, 3), stride=stride, dtype=dtype)
        self.conv3, self.bn3 = conv_and_norm(width, 4 * width, (1, 1), dtype=dtype)
        self.downsample = nnx.List(
            conv_and_norm(inputs, 4 * width, (1, 1), stride=stride, dtype=dtype)
            if inputs != 4 * width
            else ()
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        y = nnx.relu(self.bn1(self.conv1(x)))
        y = nnx.relu(self.bn2(self.conv2(y)))
        for layer in self.downsample:
            x = layer(x)
        return nnx.relu(x + self.bn3(self.conv3(y)))


class ResNet50(nnx.Module):
    """(n, h, w, 3) to the last map of each stage, ``layer1`` to ``layer4``."""

    def __init__(self, dtype: np.dtype) -> None:
        def stage(inputs: int, width: int, blocks: int, stride: int) -> nnx.List:
            first = Bottleneck(inputs, width, stride, dtype)
            rest = (Bottleneck(4 * width, width, 1, dtype) for _ in range(blocks - 1))
            return nnx.List([first, *rest])

        self.conv1, self.bn1 = conv_and_norm(3, 64, (7, 7), stride=2, dtype=dtype)
        self.layer1 = stage(64, 64, blocks=3, stride=1)
        self.layer2 = stage(256, 128, blocks=4, stride=2)
        self.layer3 = stage(512, 256, blocks=6, stride=2)
        self.layer4 = stage(1024, 512, blocks=3, stride=2)

    def __call__(self, x: jax.Array) -> Activations:
        x = nnx.relu(self.bn1(self.conv1(x)))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        found = {}
        for name in ("layer1", "layer2", "layer3", "layer4"):
            for block in getattr(self, name):
                x = block(x)
            found[name] = x
        return found
