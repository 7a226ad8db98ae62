"""Features of LungCFEx24, trained on the labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from featurekit._core.checks import check_count
from featurekit.extractors._trained import TrainedExtractor

if TYPE_CHECKING:
    from featurekit.extractors._networks.lungcfex24 import LungCFEx24


@dataclass(kw_only=True, eq=False, repr=False)
class LungCFEx24Extractor(TrainedExtractor):
    """The 4096 features of a small convolutional network, trained in ``fit``.

    The defaults suit a CPU, and ``paper()`` has the published settings. The attributes are those of
    :class:`TrainedExtractor`.

    Parameters
    ----------
    input_size : int
        The side that each slice is resized to, at least 32.
    epochs, batch_size, learning_rate, schedule, augment, patience, validation_fraction
        How the network is trained. See :class:`TrainedExtractor`.
    random_state, precision, memory, n_jobs
        As for :class:`TrainedExtractor`.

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
        from featurekit.extractors._networks.lungcfex24 import N_FEATURES

        return N_FEATURES

    def _side(self) -> int:
        check_count("input_size", self.input_size, 32)
        return self.input_size

    def _network(self, n_classes: int) -> LungCFEx24:
        from flax import nnx

        from featurekit.extractors._networks.lungcfex24 import LungCFEx24

        return LungCFEx24(n_classes, self._dtype(), nnx.Rngs(0))
