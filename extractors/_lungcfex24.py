"""LungCFEx24 (Ishtiaq et al., 2025). The list of layers is our reconstruction."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from featurekit.checks import check_count
from featurekit.extractors._layers import ConvNorm, Network, dropout
from featurekit.extractors._trained import TrainedExtractor

_FILTERS = (32, 64, 128, 256)
_FEATURES = 4096
_L2 = 0.001


class LungCFEx24(Network):
    """24 layers as MATLAB counts them.

    Input, 4 × (convolution, batch norm, ReLU, max pool), global max pool, dense 4096, ReLU,
    dropout, dense, softmax, output. The first convolution has stride 2.
    """

    def __init__(self, n_classes: int, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        # Rounding the pixels themselves would make most of bfloat16's error.
        first = ConvNorm(1, _FILTERS[0], np.dtype(np.float32), rngs, stride=2)
        rest = (ConvNorm(*sizes, dtype, rngs) for sizes in itertools.pairwise(_FILTERS))
        self.blocks = nnx.List([first, *rest])
        self.dense = nnx.Linear(_FILTERS[-1], _FEATURES, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(_FEATURES, n_classes, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        x = pixels[..., None] / 255
        for block in self.blocks:
            # ReLU and max pooling commute, and this way round there is a quarter as much to do.
            x = nnx.relu(block.pooled(x, key is not None))
        features = nnx.relu(self.dense(x.max((1, 2))))
        return features, self.head(dropout(features, 0.5, key))

    def penalty(self) -> jax.Array | float:
        layers: list[Any] = [*(block.conv for block in self.blocks), self.dense, self.head]
        return _L2 / 2 * sum(jnp.square(layer.kernel[...]).sum() for layer in layers)


@dataclass(kw_only=True, eq=False, repr=False)
class LungCFEx24Extractor(TrainedExtractor):
    """The 4096 features of a small convolutional network, trained in ``fit``.

    The defaults suit a CPU; ``paper()`` has the published settings. The other parameters and the
    attributes are those of :class:`TrainedExtractor`.

    Parameters
    ----------
    input_size : int
        The side that each slice is resized to, at least 32.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(3, 2, size=32)
    >>> extractor = LungCFEx24Extractor(input_size=32, epochs=0)
    >>> extractor.fit_transform(data.images, data.labels).shape
    (6, 4096)
    """

    name = "lungcfex24"
    _half_is_close = True
    _paper: ClassVar[dict[str, Any]] = {
        "input_size": 256,
        "epochs": 50,
        "batch_size": 96,
        "schedule": "plateau",
        "patience": 10,
    }

    input_size: int = 128

    def _n_features(self) -> int:
        return _FEATURES

    def _side(self) -> int:
        check_count("input_size", self.input_size, 32)
        return self.input_size

    def _network(self, n_classes: int) -> LungCFEx24:
        return LungCFEx24(n_classes, self._dtype(), nnx.Rngs(0))
