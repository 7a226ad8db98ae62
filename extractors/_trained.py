"""Networks that are trained in ``fit``."""

from __future__ import annotations

import logging
import numbers
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from featurekit import datasets
from featurekit._core.cache import Cache, Memory
from featurekit._core.checks import check_count
from featurekit._core.images import Images
from featurekit._core.messages import Message, log
from featurekit._core.modules import initial_arrays, load_module
from featurekit._core.progress import progress
from featurekit.extractors._base import NetworkExtractor, gather
from featurekit.extractors._runtime import device
from featurekit.extractors._runtime.extraction import Forward, Inputs, compile_module, resized
from featurekit.extractors._runtime.schedule import SHAPES, History, Schedule, hold_out_groups
from featurekit.extractors._runtime.weights import arrays_digest

if TYPE_CHECKING:
    from featurekit.extractors._networks.layers import Network
    from featurekit.extractors._runtime.augment import Augmentation
    from featurekit.extractors._runtime.training import Plan

logger = logging.getLogger("featurekit")


@dataclass(kw_only=True, eq=False, repr=False)
class TrainedExtractor(NetworkExtractor):
    """A network trained on the labels, whose features are those that its own head reads.

    A subclass gives ``name``, ``_n_features``, ``_network``, ``_side`` and ``_paper``.

    Parameters
    ----------
    epochs : int
        The most passes over the training rows. 0 leaves the network untrained.
    batch_size : int
        The number of images in a training step.
    learning_rate : float
        The learning rate of the Adam optimiser.
    schedule : {"cosine", "plateau", "constant"}
        How the learning rate changes. ``"cosine"`` warms up and then falls to zero. ``"plateau"``
        falls whenever five epochs bring no gain.
    augment : bool
        Whether to change the training images at random.
    patience : int or None
        With ``groups``, stop after this many epochs without a lower validation loss, and keep the
        best weights from halfway through ``epochs`` on. None always trains for ``epochs``.
    validation_fraction : float
        The share of each class that early stopping sets aside, in whole groups.
    random_state : int, RandomState or None
        On one CPU, a seed always gives the same network. A GPU may add in another order each run.
    precision : {"auto", "float32", "bfloat16"}
        ``"auto"`` is float32 on a CPU and bfloat16 on a GPU. Weights are always float32.
    memory : path, joblib.Memory or None
        Where to cache the trained network, its checkpoints and each image's features.
    n_jobs : int or None
        Worker processes for ``transform``.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    params_ : dict of ndarray
        The trained weights.
    history_ : dict of list
        ``loss`` (class-weighted) and ``accuracy`` for each epoch, and with early stopping
        ``val_loss`` and ``val_accuracy``.
    """

    learns = True
    __metadata_request__fit: ClassVar = {"groups": True}

    _version = 3
    _paper: ClassVar[dict[str, Any]]
    _plateau_factor: ClassVar[float] = 0.1
    _weight_decay: ClassVar[float] = 0.0

    epochs: int = 15
    batch_size: int = 32
    learning_rate: float = 1e-3
    schedule: str = "cosine"
    augment: bool = True
    patience: int | None = 5
    validation_fraction: float = 0.15
    random_state: int | np.random.RandomState | None = 0
    precision: str = "auto"
    memory: Memory = None
    n_jobs: int | None = None

    @abstractmethod
    def _network(self, n_classes: int) -> Network:
        """The architecture. Its last layer is called ``head``."""

    @abstractmethod
    def _side(self) -> int:
        """The height and width of the network's input."""

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Make an extractor with the published settings.

        Parameters
        ----------
        **overrides
            Parameters to set differently from the paper.

        Returns
        -------
        TrainedExtractor
            An extractor of this class, not yet fitted.
        """
        return cls(**cls._paper | overrides)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train the network on the labels.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.
        y : array-like of shape (n,)
            The class of each image. It is required.
        groups : array-like of shape (n,), optional
            The patient of each image. Early stopping needs it, to set whole patients aside.

        Returns
        -------
        self
            The fitted estimator.
        """
        images = datasets.as_images(X)
        if y is None:
            raise ValueError(f"{type(self).__name__} trains on labels: call fit(X, y), not fit(X)")
        y = column_or_1d(y, warn=True)
        check_consistent_length(images, y, groups)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"Training needs two classes or more, but y has {classes.tolist()}")
        plan = self._plan()
        held_out = self._hold_out(labels, groups, plan.seed)
        while True:
            try:
                self.params_, self.history_ = self._train(images, labels, held_out, plan)
            except Exception as error:
                smaller = device.round_up(max(2, plan.batch_size // 2))
                if not device.is_out_of_memory(error) or smaller >= plan.batch_size:
                    raise
                text = f"The device ran out of memory; training on batches of {smaller}."
                log(Message("out_of_memory", "note", text))
                plan = replace(plan, batch_size=smaller)
            else:
                self.classes_ = classes
                self._note_unit(images)
                return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class with the network's own head.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The columns are in the order of ``classes_``.
        """
        images, start = datasets.as_images(X), self._n_features()
        logits = ((row, vector[start:]) for row, vector in self._vectors(images))
        return softmax(gather(logits, len(images)).astype(float), axis=1)

    def _plan(self) -> Plan:
        from featurekit.extractors._runtime.training import Plan

        check_count("epochs", self.epochs, 0)
        check_count("batch_size", self.batch_size)
        if self.patience is not None:
            check_count("patience", self.patience)
        if not (isinstance(self.learning_rate, numbers.Real) and self.learning_rate > 0):
            raise ValueError(f"learning_rate must be above 0, not {self.learning_rate!r}")
        if self.schedule not in SHAPES:
            raise ValueError(f"schedule must be one of {SHAPES}, not {self.schedule!r}")
        if not 0 < self.validation_fraction <= 0.5:
            raise ValueError(
                f"validation_fraction must be above 0 and at most 0.5, not "
                f"{self.validation_fraction!r}. For no early stopping, pass patience=None."
            )
        return Plan(
            Schedule(
                self.epochs, self.learning_rate, self.schedule, self._plateau_factor, self.patience
            ),
            batch_size=device.round_up(self.batch_size),
            augmentation=self._augmentation() if self.augment else None,
            weight_decay=self._weight_decay,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )

    def _hold_out(self, labels: np.ndarray, groups: Any, seed: int) -> np.ndarray:
        if groups is None or self.patience is None or self.epochs == 0:
            return np.zeros(len(labels), bool)
        held_out = hold_out_groups(labels, column_or_1d(groups), self.validation_fraction, seed)
        if not held_out.any():
            logger.info(
                "The network %s trains every epoch: too few groups to stop early.", self.name
            )
        return held_out

    def _train(
        self, images: Images, labels: np.ndarray, held_out: np.ndarray, plan: Plan
    ) -> tuple[dict[str, np.ndarray], History]:
        from featurekit.extractors._runtime.training import Examples, pack, train, unpack

        images = images.pinned()
        cache = Cache.open(
            self.memory,
            f"{self.name}-training",
            plan=asdict(plan),
            images=images.digests if self.memory is not None and self.epochs else None,
            labels=labels,
            held_out=held_out,
            **self._key(self._architecture()),
        )
        if entry := cache.load("trained"):
            return unpack(entry)
        n_classes = int(labels.max()) + 1
        arrays = self._initial_arrays(n_classes, plan.seed)
        history: History = {"loss": [], "accuracy": []}
        if self.epochs:
            examples = Examples(self._training_inputs(images), labels, held_out)
            device.keep_programs(self.memory)
            network = load_module(lambda: self._network(n_classes), arrays)
            arrays, history = train(network, examples, plan, cache, self.name)
        cache.save("trained", pack(arrays, history))
        cache.discard("checkpoint")
        return arrays, history

    def _architecture(self) -> dict[str, Any]:
        """What can change the network, beside the parameters, the plan and the data."""
        return super()._settings() | {"side": self._side(), "random_state": None}  # See the plan.

    def _initial_arrays(self, n_classes: int, seed: int) -> dict[str, np.ndarray]:
        return initial_arrays(lambda: self._network(n_classes), seed)

    def _augmentation(self) -> Augmentation | None:
        """What is drawn afresh for each batch."""
        from featurekit.extractors._runtime.augment import Augmentation

        return Augmentation(rotation=15, shift=0.06, zoom=0.1, flip=True)

    def _variants(self, images: Images) -> list[Images]:
        """The images, and any fixed copies of them to train on."""
        return [images]

    def _training_inputs(self, images: Images) -> Inputs:
        variants, arrays = self._variants(images), None
        for variant, copies in enumerate(variants):
            inputs: Iterable[Inputs] = progress(self._inputs(copies), "reading", total=len(images))
            for row, parts in enumerate(inputs):
                shape = len(variants), len(images)
                arrays = arrays or tuple(np.empty(shape + x.shape, x.dtype) for x in parts)
                for array, part in zip(arrays, parts, strict=True):
                    array[variant, row] = part
        return arrays or ()

    def _inputs(self, images: Images) -> Iterator[Inputs]:
        return resized(images, self._side())

    def _settings(self) -> dict[str, Any]:
        check_is_fitted(self)
        return self._architecture() | {"params": arrays_digest(self.params_)}

    def _load(self) -> Forward:
        network = load_module(lambda: self._network(len(self.classes_)), self.params_)
        return compile_module(network)
