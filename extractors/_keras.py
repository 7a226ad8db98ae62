"""Any Keras 3 model as a frozen, cached extractor."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from featurekit._core.cache import Memory
from featurekit._core.checks import check_count
from featurekit._core.images import Images
from featurekit.extractors._base import NetworkExtractor
from featurekit.extractors._runtime.extraction import Forward, Inputs, resized
from featurekit.extractors._runtime.weights import file_digest

if TYPE_CHECKING:
    from featurekit.extractors._networks.keras_models import KerasNetwork


@dataclass(eq=False, repr=False)
class KerasExtractor(NetworkExtractor):
    """Features of a Keras 3 model, run on the JAX backend. Keras is imported on first use.

    Parameters
    ----------
    model : keras.Model, path or str
        A model, a ``.keras`` file, or a name in ``keras.applications`` such as ``"DenseNet121"``.
    layer : str, int or None
        The name or index of the layer to read; None is the model's output. A map is averaged over
        its positions.
    preprocess : "auto", "unit", None, str or function
        ``"auto"`` is an application's own ``preprocess_input``, or 0..255 for a model that starts
        with a ``Rescaling`` or ``Normalization`` layer. Any other model, and one whose name and
        layers disagree, needs ``"unit"`` (0..1), None (0..255), an application's name, or a
        function of a JAX array of 0..255.
    size : int or None
        The side of the input, where the model leaves it open. None is the size that an
        application was trained at, or else 224.
    weights : path or None
        For a name only: a Keras weights file. None has Keras download those of ImageNet.
    include_top : bool
        For a name only: whether to keep the classifier, for layers such as VGG's ``"fc1"``.
    batch_size, memory, n_jobs
        As for ``VGG16Extractor``.

    Examples
    --------
    >>> import os
    >>> _ = os.environ.setdefault("KERAS_BACKEND", "jax")
    >>> import keras, numpy as np
    >>> model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(5, 3)])
    >>> KerasExtractor(model, preprocess="unit").transform(np.zeros((2, 64, 64), np.uint8)).shape
    (2, 5)
    """

    name = "keras"
    precision = "float32"  # Of the input. Inside, the model's own dtype policy holds.

    model: Any
    layer: str | int | None = None
    _: KW_ONLY
    preprocess: str | Callable[[Any], Any] | None = "auto"
    size: int | None = None
    weights: str | os.PathLike[str] | None = None
    include_top: bool = False
    batch_size: int | None = None
    memory: Memory = None
    n_jobs: int | None = None

    def weights_digest(self) -> str:
        """Identify the weights in use.

        Returns
        -------
        str
            Their SHA-256.

        Raises
        ------
        OSError
            If they cannot be found or downloaded.
        """
        return self._network().weights_digest

    def _weights_file(self) -> Path | None:
        if self.weights is not None and not isinstance(self.weights, str | os.PathLike):
            raise ValueError(f"weights must be None or a path, not {self.weights!r}")
        return None if self.weights in (None, "imagenet") else Path(self.weights).expanduser()

    def _network(self) -> KerasNetwork:
        from featurekit.extractors._networks.keras_models import (
            KerasNetwork,
            find_application,
            import_keras,
        )

        if self.size is not None:
            check_count("size", self.size)
        options = self.layer, self.preprocess, self.size
        weights, keras = self._weights_file(), import_keras()
        if isinstance(self.model, str) and (application := find_application(self.model)):
            digest = weights and file_digest(weights)
            model = _application(application, weights, self.include_top, digest)
        elif weights is not None:
            raise ValueError(
                f"weights={self.weights!r} goes with a name in keras.applications, which "
                f"{self.model!r} is not: load them into the model itself."
            )
        elif isinstance(self.model, keras.Model):  # It may have been trained since the last call.
            return KerasNetwork(self.model, *options)
        elif isinstance(self.model, str | os.PathLike) and str(self.model).endswith(".keras"):
            path = Path(self.model).expanduser()
            model = _saved_model(path, file_digest(path))
        else:
            raise ValueError(
                "model must be a keras.Model, a .keras file or a name in keras.applications such "
                f"as 'DenseNet121', not {self.model!r}"
            )
        return (KerasNetwork if callable(self.preprocess) else _fixed_network)(model, *options)

    def _n_features(self) -> int:
        return self._network().n_features

    def _columns(self) -> slice:
        return slice(None)

    def _settings(self) -> dict[str, Any]:
        settings, network = super()._settings(), self._network()
        # The program is the model's layers after its preprocessing.
        program = dict.fromkeys(("model", "preprocess"), network.program_digest)
        return settings | program | {"weights": network.weights_digest}

    def _inputs(self, images: Images) -> Iterator[Inputs]:
        return resized(images, self._network().shape[:2])

    def _load(self) -> Forward:
        return self._network().compile()

    def __sklearn_clone__(self) -> Self:
        if isinstance(self.model, str):
            return super().__sklearn_clone__()
        # The model is only read, so clones share it. Keras would copy it by saving and loading.
        bare = copy.copy(self)
        bare.model = ""
        return bare.__sklearn_clone__().set_params(model=self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self), not isinstance(self.model, str)), self.__getstate__()


def _blank(cls: type[KerasExtractor], needs_keras: bool) -> KerasExtractor:
    """Choose the backend before unpickling the model imports Keras, which wants TensorFlow."""
    if needs_keras:
        from featurekit.extractors._networks.keras_models import import_keras

        import_keras()
    return cls.__new__(cls)


# Each `digest` is that of the file, so that a changed file is read again.
@functools.lru_cache(4)
def _application(application: Any, weights: Path | None, top: bool, digest: str | None) -> Any:
    from featurekit.extractors._networks.keras_models import build_application

    return build_application(application, weights, top)


@functools.lru_cache(4)
def _saved_model(path: Path, digest: str) -> Any:
    from featurekit.extractors._networks.keras_models import import_keras

    return import_keras().saving.load_model(path, compile=False)


@functools.lru_cache(4)
def _fixed_network(model: Any, *options: Any) -> KerasNetwork:
    from featurekit.extractors._networks.keras_models import KerasNetwork

    return KerasNetwork(model, *options)
