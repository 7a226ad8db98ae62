"""What all extractors share: the scikit-learn interface and the per-image cache."""

import copy
import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any, ClassVar, Self

import cloudpickle
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from featurekit import datasets
from featurekit._core.cache import Cache, Memory
from featurekit._core.checks import check_choice, check_count
from featurekit._core.images import Images
from featurekit._core.lesions import unit_of
from featurekit._core.progress import progress
from featurekit.extractors._runtime import device
from featurekit.extractors._runtime.extraction import (
    Forward,
    Inputs,
    load_once,
    run_batches,
    run_shards,
)

_NO_EFFECT_ON_FEATURES = ("memory", "batch_size", "n_jobs")


class Extractor(TransformerMixin, BaseEstimator, ABC):
    """Turns each image into a vector of features.

    A subclass gives ``name``, ``_n_features`` and ``_compute``, and takes ``memory`` and
    ``n_jobs``. Its class and every other parameter but ``batch_size`` are part of its cache key.
    """

    name: ClassVar[str]
    #: Whether ``fit`` trains on the labels. Other extractors need no ``fit``.
    learns: ClassVar[bool] = False
    #: Part of every cache key. Raise it with any change to the code that changes the features.
    _version: ClassVar[int] = 2

    memory: Memory
    batch_size: int | None
    n_jobs: int | None

    @abstractmethod
    def _n_features(self) -> int:
        """The number of columns."""

    def _settings(self) -> dict[str, Any]:
        """Check the parameters, and return as JSON values what else can change ``_compute``.

        A parameter that is named here enters the key as this value, such as a file by its digest.
        As None, it is left out.
        """
        return {}

    def _key(self, settings: dict[str, Any]) -> dict[str, Any]:
        """All that tells this extractor's cache entries from another's."""
        parameters = {
            name: _as_json(value)
            for name, value in self.get_params(deep=False).items()
            if name not in settings and name not in _NO_EFFECT_ON_FEATURES
        }
        kind = f"{type(self).__module__}.{type(self).__qualname__}"
        return {"class": kind, "version": self._version, "settings": parameters | settings}

    @abstractmethod
    def _compute(self, images: Images) -> Iterable[np.ndarray]:
        """Yield the vector to cache for each image, in order. It may run on a worker."""

    def _columns(self) -> slice:
        """Where the features are in a cached vector, which may hold more."""
        return slice(self._n_features())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and note whether it is for slices or lesions. Nothing is learnt.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), a list of arrays or paths, or None
            The slices or lesions. Their pixels are not read.
        y : object
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._settings()
        self._note_unit(X)
        return self

    def _note_unit(self, X: Any) -> None:
        """By ``unit_``, `predict` knows how to read files for a pipeline that the user fitted."""
        if isinstance(X, Sized):
            with suppress(ValueError):  # What is wrong with them is told when they are used.
                self.unit_ = unit_of(datasets.as_images(X))

    def transform(self, X: Any) -> np.ndarray:
        """Compute the features of each image, or read them from the cache.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.

        Returns
        -------
        ndarray of shape (n, n_features), float32
            One row for each image.
        """
        return self._matrix(datasets.as_images(X))

    def iter_features(self, X: Any) -> Iterator[tuple[int, np.ndarray]]:
        """Compute the features one image at a time, without holding the whole matrix.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.

        Returns
        -------
        iterator of (int, ndarray)
            Each image's row number and its features. Cached images come first.
        """
        columns = self._columns()
        return ((row, vector[columns]) for row, vector in self._vectors(datasets.as_images(X)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the features.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            ``<name>_0``, ``<name>_1`` and so on.
        """
        return np.array([f"{self.name}_{i}" for i in range(self._n_features())], dtype=object)

    def _matrix(self, images: Images) -> np.ndarray:
        return gather(self.iter_features(images), len(images))

    def _cache(self) -> Cache:
        return Cache.open(self.memory, self.name, **self._key(self._settings()))

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        cache = self._cache()

        def compute(missing: Images) -> Iterable[np.ndarray]:
            vectors = run_shards(self._for_workers()._compute, missing, self.n_jobs)
            return progress(vectors, self.name, total=len(missing))

        return cache.per_image(images, compute) if len(images) else iter(())

    def _for_workers(self) -> Self:
        worker = copy.copy(self)
        worker.n_jobs = 1  # A shard is not shared out again.
        return worker

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = self.learns
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


class NetworkExtractor(Extractor):
    """An extractor that runs a network on batches. A subclass gives ``_inputs`` and ``_load``."""

    #: Images in a batch on a CPU, where few enough to stay in its caches is fastest.
    _cpu_batch: ClassVar[int] = 8
    #: Whether bfloat16 keeps the features within 1% of float32, so that "auto" may choose it.
    _half_is_close: ClassVar[bool] = False

    precision: str

    @abstractmethod
    def _inputs(self, images: Images) -> Iterable[Inputs]:
        """Yield the network's arguments for each image. Pixels stay uint8 until the device."""

    @abstractmethod
    def _load(self) -> Forward:
        """Return the network, as a function of a batch of inputs. Called once a process."""

    def settle_precision(self) -> None:
        """Replace ``precision="auto"`` by what it means here, so that other devices keep to it."""
        if self.precision == "auto":
            self.precision = self._precision()

    def _settings(self) -> dict[str, Any]:
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        return {"precision": self._precision()}

    def _precision(self) -> str:
        check_choice("precision", self.precision, ("auto", "float32", "bfloat16"))
        if self.precision != "auto":
            return self.precision
        return "bfloat16" if self._half_is_close and not device.on_cpu() else "float32"

    def _dtype(self) -> np.dtype:
        return np.dtype(self._precision())

    def _extraction_batch(self) -> int:
        return self.batch_size or (self._cpu_batch if device.on_cpu() else 128)

    def _for_workers(self) -> Self:
        settled = super()._for_workers()
        settled.settle_precision()
        return settled

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        return self._run(self._inputs(images))

    def _run(self, inputs: Iterable[Inputs]) -> Iterator[np.ndarray]:
        device.keep_programs(self.memory)
        forward = load_once((type(self), repr(self._key(self._settings()))), self._load)
        return run_batches(forward, inputs, self._extraction_batch())


def _as_json(value: Any) -> Any:
    """A parameter's value, or the hash of one that JSON cannot hold."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {"items": _as_json(list(value.items()))}
    if isinstance(value, set | frozenset):
        return {"members": sorted(map(_as_json, value), key=repr)}
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()
    except Exception:  # It cannot be compared, so it never finds an earlier entry.
        return uuid.uuid4().hex


def gather(vectors: Iterable[tuple[int, np.ndarray]], rows: int) -> np.ndarray:
    """The matrix of these rows, which come in any order."""
    matrix = np.empty((rows, 0), np.float32)
    for row, vector in vectors:
        if not matrix.size:
            matrix = np.empty((rows, len(vector)), np.float32)
        if len(vector) != matrix.shape[1]:
            raise ValueError(
                f"one image has {matrix.shape[1]} features, and another {len(vector)}: if that "
                "is since they differ in size, give the extractor a size"
            )
        matrix[row] = vector
    return matrix
