"""Frozen networks with published weights."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.modules import load_module
from featurekit.extractors._base import NetworkExtractor
from featurekit.extractors._readout import Readout
from featurekit.extractors._runtime.extraction import (
    Forward,
    Inputs,
    compile_module,
    mean_over_planes,
    resized,
)
from featurekit.extractors._runtime.weights import (
    WEIGHTS,
    WeightsRecord,
    arrays_digest,
    fetch,
    file_digest,
    read_arrays,
)

if TYPE_CHECKING:
    from flax import nnx

Weights: TypeAlias = "str | os.PathLike[str] | Mapping[str, np.ndarray] | None"


@dataclass(kw_only=True, eq=False, repr=False)
class PretrainedExtractor(NetworkExtractor):
    """The base class of networks that have published weights and are not trained further.

    A subclass gives ``name``, ``_checkpoint``, ``_network`` and ``_readout``, and any ``_unused``.

    Parameters
    ----------
    weights : path, dict of arrays or None
        A safetensors file, or its arrays by name. None takes the published checkpoint.
    precision, batch_size, memory, n_jobs
        As for ``VGG16Extractor``.
    """

    weights: Weights = None
    precision: str = "auto"
    batch_size: int | None = None
    memory: Memory = None
    n_jobs: int | None = None

    @abstractmethod
    def _network(self) -> nnx.Module:
        """The architecture, with the checkpoint's names: normalised (n, h, w, 3) to activations."""

    @abstractmethod
    def _readout(self) -> Readout:
        """Which activations are the features, and how they are pooled."""

    def _unused(self) -> tuple[str, ...]:
        """How the names of the arrays that ``_network`` has no use for begin."""
        return ()

    def get_weights(self) -> dict[str, np.ndarray]:
        """Get the weights that this extractor needs, downloading them if necessary.

        Returns
        -------
        dict of ndarray
            The arrays by name. They can be passed back as ``weights``.
        """
        source = fetch(self._checkpoint(), self.memory) if self.weights is None else self.weights
        return read_arrays(source, self._unused())

    def weights_digest(self) -> str:
        """Identify the weights in use.

        Returns
        -------
        str
            The SHA-256 of their file, or of the arrays if they were given as a dict.
        """
        if self.weights is None:
            return self._checkpoint().sha256
        if isinstance(self.weights, Mapping):
            return arrays_digest(self.get_weights())
        if not isinstance(self.weights, str | os.PathLike):
            raise ValueError(f"weights must be None, a path or a dict, not {self.weights!r}")
        return file_digest(self.weights)

    def _checkpoint(self) -> WeightsRecord:
        """The published weights, and the input that they expect."""
        return WEIGHTS[self.name]

    def _columns(self) -> slice:
        return self._readout().columns

    def _n_features(self) -> int:
        columns = self._columns()
        return columns.stop - columns.start

    def _settings(self) -> dict[str, Any]:
        record = self._checkpoint()
        return super()._settings() | {
            "weights": self.weights_digest(),
            "input": [record.input_size, record.mean, record.deviation],
            "readout": asdict(self._readout()) | {"chosen": None},  # All outputs are cached.
        }

    def _side(self) -> int:
        return self._readout().size or self._checkpoint().input_size

    def _inputs(self, images: Images) -> Iterator[Inputs]:
        return resized(images, self._side())

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        if self._readout().all_planes:
            return mean_over_planes(self._run, images, self._side())
        return super()._compute(images)

    def _extraction_batch(self) -> int:
        return self.batch_size or max(1, super()._extraction_batch() // self._readout().n_views)

    def _speed_up(self, network: nnx.Module) -> nnx.Module:
        """The loaded network, in any cheaper form that computes the same."""
        return network

    def _pretrained(self) -> nnx.Module:
        """Normalised (n, h, w, 3) to the vectors to cache."""
        from featurekit.extractors._networks.readout import Pooled

        network = load_module(self._network, self.get_weights(), torch=True)
        return Pooled(self._speed_up(network), self._readout())

    def _load(self) -> Forward:
        from featurekit.extractors._runtime.frozen import FromGrey

        network = self._pretrained()
        network.eval()
        return compile_module(FromGrey(network, self._checkpoint()))


def choose_layer(layer: str, layers: dict[str, Readout]) -> Readout:
    """``layers[layer]``, or a ValueError that lists the choices."""
    if layer not in list(layers):
        raise ValueError(f"layer must be one of {list(layers)}, not {layer!r}")
    return layers[layer]
