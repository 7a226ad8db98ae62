"""Features of the small DCNN, trained on the labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from featurekit.extractors._trained import TrainedExtractor

if TYPE_CHECKING:
    from featurekit.extractors._networks.dcnn import DCNN


@dataclass(kw_only=True, eq=False, repr=False)
class DCNNExtractor(TrainedExtractor):
    """The 260 features of a three-convolution network on 64×64 slices, trained in ``fit``.

    ``paper()`` has the published settings. Their learning rate of 0.02 trains more slowly than the
    default of 0.001. The attributes are those of :class:`TrainedExtractor`.

    Parameters
    ----------
    epochs, batch_size, learning_rate, schedule, augment, patience, validation_fraction
        How the network is trained. See :class:`TrainedExtractor`.
    random_state, precision, memory, n_jobs
        As for :class:`TrainedExtractor`.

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
        from featurekit.extractors._networks.dcnn import N_FEATURES

        return N_FEATURES

    def _side(self) -> int:
        return 64

    def _network(self, n_classes: int) -> DCNN:
        from flax import nnx

        from featurekit.extractors._networks.dcnn import DCNN

        return DCNN(n_classes, self._dtype(), nnx.Rngs(0))
