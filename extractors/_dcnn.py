"""The DCNN of Vinothkumar et al. (2025)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
from flax import nnx

from featurekit.extractors._layers import Network, max_pool
from featurekit.extractors._trained import TrainedExtractor

_FEATURES = 260


class DCNN(Network):
    """Three unpadded convolutions, each pooled: maps of 62, 31, 29, 14, 10 and 5 pixels a side."""

    def __init__(self, n_classes: int, dtype: np.dtype, rngs: nnx.Rngs) -> None:
        self.convs = nnx.List(
            nnx.Conv(channels, filters, (side, side), padding="VALID", dtype=dtype, rngs=rngs)
            for channels, filters, side in [(1, 16, 3), (16, 32, 3), (32, 64, 5)]
        )
        self.dense = nnx.Linear(5 * 5 * 64, _FEATURES, dtype=dtype, rngs=rngs)
        self.head = nnx.Linear(_FEATURES, n_classes, rngs=rngs)

    def __call__(
        self, pixels: jax.Array, *more: jax.Array, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        x = pixels[..., None] / 255
        for conv in self.convs:
            x = nnx.relu(max_pool(conv(x)))
        features = nnx.relu(self.dense(x.reshape(len(x), -1)))
        return features, self.head(features)


@dataclass(kw_only=True, eq=False, repr=False)
class DCNNExtractor(TrainedExtractor):
    """The 260 features of a three-convolution network on 64×64 slices, trained in ``fit``.

    The parameters and attributes are those of :class:`TrainedExtractor`. ``paper()`` has the
    published settings, whose learning rate of 0.02 trains more slowly than the default 0.001.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(3, 2, size=64)
    >>> DCNNExtractor(epochs=0).fit_transform(data.images, data.labels).shape
    (6, 260)
    """

    name = "dcnn"
    _half_is_close = True
    _paper: ClassVar[dict[str, Any]] = {
        "epochs": 50,
        "learning_rate": 0.02,
        "schedule": "constant",
        "augment": False,
        "patience": None,
        "random_state": 1000,
    }

    epochs: int = 30
    batch_size: int = 13

    def _n_features(self) -> int:
        return _FEATURES

    def _side(self) -> int:
        return 64

    def _network(self, n_classes: int) -> DCNN:
        return DCNN(n_classes, self._dtype(), nnx.Rngs(0))
