"""Frozen networks with published weights."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np
from flax import nnx

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.pixels import resize
from featurekit.extractors._base import NetworkExtractor
from featurekit.extractors._networks.layers import normalise
from featurekit.extractors._runtime.extraction import Forward, Inputs, compile_module
from featurekit.extractors._runtime.weights import (
    WEIGHTS,
    WeightsRecord,
    arrays_digest,
    fetch,
    file_digest,
    load_module,
    read_arrays,
)

Weights: TypeAlias = "str | os.PathLike[str] | Mapping[str, np.ndarray] | None"


@dataclass(kw_only=True, eq=False, repr=False)
class PretrainedExtractor(NetworkExtractor):
    """A frozen network whose weights are ``WEIGHTS[name]``.

    A subclass gives ``name``, ``_n_features``, ``_network`` and ``_unused``.
    """

    weights: Weights = None
    precision: str = "auto"
    batch_size: int | None = None
    memory: Memory = None
    n_jobs: int | None = None

    @abstractmethod
    def _network(self) -> nnx.Module:
        """The architecture, with timm's names: normalised (n, h, w, 3) to (n, p)."""

    @abstractmethod
    def _unused(self) -> tuple[str, ...]:
        """How the names of the arrays that ``_network`` has no use for begin."""

    def get_weights(self) -> dict[str, np.ndarray]:
        """The arrays that this extractor needs, which can be passed back as ``weights``."""
        source = fetch(WEIGHTS[self.name]) if self.weights is None else self.weights
        return read_arrays(source, self._unused())

    def weights_digest(self) -> str:
        """The SHA-256 of the weights file, or of the arrays if they were given as a dict."""
        if self.weights is None:
            return WEIGHTS[self.name].sha256
        if isinstance(self.weights, Mapping):
            return arrays_digest(self.get_weights())
        if not isinstance(self.weights, str | os.PathLike):
            raise ValueError(f"weights must be None, a path or a dict, not {self.weights!r}")
        return file_digest(self.weights)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"weights": self.weights_digest()}

    def _inputs(self, images: Images) -> Iterator[Inputs]:
        return ((resize(pixels, WEIGHTS[self.name].input_size),) for pixels in images)

    def _pretrained(self) -> nnx.Module:
        return load_module(self._network, self.get_weights(), torch=True)

    def _load(self) -> Forward:
        network = self._pretrained()
        network.eval()
        return compile_module(_FromGrey(network, WEIGHTS[self.name]))


class _FromGrey(nnx.Module):
    def __init__(self, network: nnx.Module, record: WeightsRecord) -> None:
        self.network = network
        self.record = record

    def __call__(self, pixels: jax.Array) -> jax.Array:
        return self.network(normalise(pixels, self.record))
