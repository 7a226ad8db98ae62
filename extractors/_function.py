"""Any function of a batch of images as a cached extractor."""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from featurekit._core.cache import Memory
from featurekit._core.checks import check_count
from featurekit._core.images import Images
from featurekit._core.parallel import prefetch
from featurekit.datasets import as_images
from featurekit.extractors._base import Extractor
from featurekit.extractors._runtime.extraction import batches, resized

_SAME_FUNCTION = 0.05  # The most by which another device or precision may move the features.


@dataclass(eq=False, repr=False)
class FunctionExtractor(Extractor):
    """Features from a function of your own, which gets its images in batches and each only once.

    Parameters
    ----------
    function : callable
        From a batch of grey images, (n, h, w) uint8, to their features, (n, p). An image's features
        must not depend on the others in its batch. A lesion is given as its axial crop.
    name : str
        What the features are called: letters, digits, ``_``, ``-`` and ``.``.
    version : str or int
        The cache and a saved model know the function only by its ``name`` and this. Change it
        whenever the function or its weights change.
    size : int or None
        Resize each image to ``size`` × ``size``. With None, each batch has images of one size.
    batch_size : int
        The most images in a batch.
    memory, n_jobs
        As for ``VGG16Extractor``.

    Attributes
    ----------
    n_features_out_ : int
        How many features the function returns for an image.
    image_shape_ : tuple
        That of the first image, as the function gets it.

    Examples
    --------
    >>> def brightness(images):
    ...     return images.mean(axis=(1, 2))[:, None]
    >>> extractor = FunctionExtractor(brightness, name="brightness", version=1)
    >>> extractor.transform(np.full((2, 8, 8), 7, np.uint8)).tolist()
    [[7.0], [7.0]]
    """

    _version = 1

    function: Callable[[np.ndarray], Any]
    _: KW_ONLY
    name: str  # type: ignore[misc]
    version: str | int
    size: int | None = None
    batch_size: int = 32
    memory: Memory = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Run the function on the first image, to count its features. Nothing is learnt.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.fit_transform(as_images(X)[:1])
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Compute the features of each image, and note how many there are.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n, n_features), float32
            One row for each image.
        """
        images = as_images(X)
        features = self._matrix(images)
        self._note_unit(images)
        self.n_features_out_ = features.shape[1]
        self.image_shape_ = images[0].shape if self.size is None else (self.size, self.size)
        return features

    def detach_function(self) -> None:
        """Drop the function, as `save_model` does. If fitted, keep a sample of its work."""
        if hasattr(self, "image_shape_"):
            self.samples_ = _test_pictures(self.image_shape_)
            self.sample_features_ = self._of_samples()
        self.set_params(function=None)

    def attach_function(self, function: Any) -> None:
        """Give a saved extractor its function again, as `load_model` does.

        Parameters
        ----------
        function : callable or FunctionExtractor
            The function that the model was fitted with, or an extractor that holds it.

        Raises
        ------
        ValueError
            If its version differs, or it gives other features for the saved test pictures.
        """
        if isinstance(function, FunctionExtractor):
            if str(function.version) != str(self.version):
                raise ValueError(
                    f"the model needs version {self.version!r} of {self.name!r}, and this is "
                    f"version {function.version!r}"
                )
            function = function.function
        self.function = function
        self._settings()
        if hasattr(self, "samples_") and not _agree(self.sample_features_, self._of_samples()):
            raise ValueError(
                f"this function is not version {self.version!r} of {self.name!r}, which the model "
                "was fitted with: it gives other features for the test pictures"
            )

    def _of_samples(self) -> np.ndarray:
        features = np.vstack([self._apply(picture[None]) for picture in self.samples_])
        return np.nan_to_num(features, posinf=0, neginf=0).astype(float)

    def _settings(self) -> dict[str, Any]:
        if not callable(self.function):
            raise ValueError(f"function must be callable, not {self.function!r}")
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", self.name):
            raise ValueError(f"name must be a word such as 'my_net', not {self.name!r}")
        if not isinstance(self.version, str | int | float):
            raise ValueError(f"version must be a text or a number, not {self.version!r}")
        check_count("batch_size", self.batch_size)
        if self.size is not None:
            check_count("size", self.size)
        return {"function": None, "version": str(self.version)}

    def _n_features(self) -> int:
        if not hasattr(self, "n_features_out_"):
            raise NotFittedError(f"{self.name} has features to name only after fit")
        return self.n_features_out_

    def _columns(self) -> slice:
        return slice(None)

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        inputs = resized(images, self.size) if self.size else ((pixels,) for pixels in images)
        for (pixels,) in prefetch(batches(inputs, self.batch_size)):
            yield from self._apply(pixels)

    def _apply(self, pixels: np.ndarray) -> np.ndarray:
        output = self.function(pixels.copy())
        if hasattr(output, "detach"):  # A tensor of PyTorch, which may be on a GPU.
            output = output.detach().float().cpu().numpy()
        try:
            features = np.array(output, np.float32)
        except (TypeError, ValueError):
            kind = type(output).__name__
            raise ValueError(f"{self.name} gave a {kind} that is no matrix of numbers") from None
        if features.ndim != 2 or len(features) != len(pixels) or not features.size:
            raise ValueError(
                f"{self.name} gave an array of shape {features.shape} for {len(pixels)} images: "
                "it must give a matrix with a row for each image"
            )
        return features

    def __sklearn_clone__(self) -> Self:
        """Clones share the function, which may be a large network."""
        parameters = self.get_params(deep=False)
        other = type(self)(**parameters)
        if hasattr(self, "_sklearn_output_config"):
            other._sklearn_output_config = copy.copy(self._sklearn_output_config)
        return other


def _test_pictures(shape: tuple[int, ...]) -> np.ndarray:
    """Three that differ in their grey levels, shapes and texture, and have no symmetry."""
    down, across = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    dark_with_disc = 0.1 + 0.1 * down + 0.7 * (np.hypot(down - 0.45, across - 0.55) < 0.15)
    bright_stripes = 0.7 + 0.3 * across * np.sin(40 * down + 20 * across)
    speckle = np.random.default_rng(0).random(shape) ** 3
    return (255 * np.array([dark_with_disc, bright_stripes, speckle])).astype(np.uint8)


def _agree(saved: np.ndarray, found: np.ndarray) -> bool:
    """In their values, and in how they change from picture to picture."""
    if saved.shape != found.shape:
        return False
    pairs = (saved, found), (np.diff(saved, axis=0), np.diff(found, axis=0))
    return all(np.linalg.norm(b - a) <= _SAME_FUNCTION * np.linalg.norm(a) for a, b in pairs)
