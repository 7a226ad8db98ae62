"""Features of the hybrid of VGG16 and U-Net++, trained on the labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from featurekit._core.checks import check_count
from featurekit._core.images import Images, Slice
from featurekit._core.modules import load_module, module_arrays
from featurekit._core.pixels import resize
from featurekit.extractors._pretrained import Weights
from featurekit.extractors._runtime.extraction import Inputs
from featurekit.extractors._runtime.weights import WEIGHTS
from featurekit.extractors._trained import TrainedExtractor
from featurekit.extractors._vgg16 import VGG16Extractor

if TYPE_CHECKING:
    from featurekit.extractors._networks.hybrid import Hybrid
    from featurekit.extractors._runtime.augment import Augmentation


def _changes() -> Augmentation:
    from featurekit.extractors._runtime.augment import Augmentation

    return Augmentation(
        rotation=20,
        shift=0.3,
        shear=0.3,
        zoom=0.2,
        brightness=0.2,
        contrast=0.2,
        noise=0.02,
        flip=True,
    )


@dataclass(frozen=True)
class _FixedCopy:
    """An augmented copy that depends on the slice's pixels and the copy's number alone."""

    number: int

    def __call__(self, item: Slice) -> np.ndarray:
        import jax

        from featurekit.extractors._runtime.augment import augment

        seed = np.random.default_rng([self.number, int(item.digest, 16)]).integers(2**31)
        pixels = resize(item.load(), WEIGHTS["vgg16"].input_size)
        changed = augment(_changes(), pixels[None], jax.random.key(seed))
        return np.rint(np.asarray(changed)[0]).astype(np.uint8)


@dataclass(kw_only=True, eq=False, repr=False)
class HybridExtractor(TrainedExtractor):
    """576 features: 512 from pretrained VGG16, then 64 from a U-Net++ trained in ``fit``.

    The defaults are a light preset for a CPU, and ``paper()`` is the full network. The attributes
    are those of :class:`TrainedExtractor`.

    Parameters
    ----------
    input_size : int
        The side of the U-Net++'s input, a multiple of 16.
    width : int
        The filters on the U-Net++'s top level, doubled on each of the four below. The last
        convolution always has 64.
    freeze_vgg : bool
        A frozen VGG16 sees each slice at 224×224, once, and shares ``VGG16Extractor``'s cache.
        Otherwise it is fine-tuned at ``input_size``, and augmentation is drawn afresh each epoch.
    copies : int
        With ``freeze_vgg`` and ``augment``, the number of fixed augmented copies of each slice.
        An epoch sees either the slice or one of them.
    weights : path, dict of arrays or None
        VGG16's, as for ``VGG16Extractor``.
    epochs, batch_size, learning_rate, schedule, augment, patience, validation_fraction
        How the network is trained. See :class:`TrainedExtractor`.
    random_state, precision, memory, n_jobs
        As for :class:`TrainedExtractor`.

    Examples
    --------
    >>> len(HybridExtractor().get_feature_names_out()), HybridExtractor.paper().width
    (576, 64)
    """

    name = "hybrid"
    _half_is_close = True
    _plateau_factor = 0.5
    _weight_decay = 1e-6
    _paper: ClassVar[dict[str, Any]] = {
        "input_size": 224,
        "width": 64,
        "freeze_vgg": False,
        "epochs": 20,
        "learning_rate": 5e-6,
        "schedule": "plateau",
        "patience": 10,
    }

    input_size: int = 48
    width: int = 4
    freeze_vgg: bool = True
    copies: int = 2
    weights: Weights = None
    epochs: int = 10
    batch_size: int = 16

    def get_weights(self) -> dict[str, np.ndarray]:
        """Get the weights of the pretrained VGG16.

        Returns
        -------
        dict of ndarray
            The arrays by name. They can be passed back as ``weights``.
        """
        return self._vgg().get_weights()

    def weights_digest(self) -> str:
        """Identify the weights of the pretrained VGG16.

        Returns
        -------
        str
            Their SHA-256.
        """
        return self._vgg().weights_digest()

    def _vgg(self) -> VGG16Extractor:
        return VGG16Extractor(
            "gap",
            weights=self.weights,
            precision=self._precision(),
            memory=self.memory,
            n_jobs=self.n_jobs,
        )

    def _n_features(self) -> int:
        from featurekit.extractors._networks.hybrid import N_FEATURES

        return N_FEATURES

    def _side(self) -> int:
        check_count("input_size", self.input_size, 16 if self.freeze_vgg else 32)
        if self.input_size % 16:
            raise ValueError(f"input_size must be a multiple of 16, not {self.input_size}")
        return self.input_size

    def _network(self, n_classes: int) -> Hybrid:
        from flax import nnx

        from featurekit.extractors._networks.hybrid import Hybrid

        fine_tuned = None if self.freeze_vgg else self._vgg()._checkpoint()
        return Hybrid(n_classes, self.width, fine_tuned, self._dtype(), nnx.Rngs(0))

    def _architecture(self) -> dict[str, Any]:
        check_count("width", self.width)
        return super()._architecture() | {
            "copies": self._n_copies(),
            "weights": [VGG16Extractor._version, self.weights_digest()],
        }

    def _augmentation(self) -> Augmentation | None:
        return None if self.freeze_vgg else _changes()

    def _n_copies(self) -> int:
        check_count("copies", self.copies, 0)
        return self.copies if self.augment and self.freeze_vgg else 0

    def _variants(self, images: Images) -> list[Images]:
        return [images, *(images.map(_FixedCopy(number)) for number in range(self._n_copies()))]

    def _inputs(self, images: Images) -> Iterator[Inputs]:
        inputs = super()._inputs(images)
        if not self.freeze_vgg:
            return inputs
        features = self._vgg().transform(images)
        return ((*pixels, row) for pixels, row in zip(inputs, features, strict=True))

    def _initial_arrays(self, n_classes: int, seed: int) -> dict[str, np.ndarray]:
        arrays = super()._initial_arrays(n_classes, seed)
        if not self.freeze_vgg:
            vgg = load_module(self._vgg()._network, self.get_weights(), torch=True)
            arrays |= {f"vgg.{name}": array for name, array in module_arrays(vgg).items()}
        return arrays
