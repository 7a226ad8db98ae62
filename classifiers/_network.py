"""Any extractor as an end-to-end classifier."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from featurekit._core.fitting import LabelsFromProbabilitiesMixin
from featurekit.extractors import Extractor, TrainedExtractor


@dataclass(eq=False, repr=False)
class NetworkClassifier(LabelsFromProbabilitiesMixin, BaseEstimator):
    """Classify images with a network and a softmax head.

    Parameters
    ----------
    extractor : extractor
        A network that trains in ``fit`` answers with its own head. Any other gets a
        class-weighted softmax regression on its standardised features.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    extractor_ : extractor
        The fitted clone.
    head_ : Pipeline or None
        The softmax regression, where there is one.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> from featurekit.extractors import DCNNExtractor
    >>> data = make_phantoms(3, 2, size=64)
    >>> model = NetworkClassifier(DCNNExtractor(epochs=1)).fit(data.images, data.labels)
    >>> model.predict_proba(data.images).shape
    (6, 3)
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    extractor: Extractor

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the network, or a softmax regression on its features.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.
        y : array-like of shape (n,)
            The class of each image.
        groups : array-like of shape (n,), optional
            The patient of each image. With groups, a network can set some patients aside and stop
            early.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not isinstance(self.extractor, Extractor):
            raise ValueError(
                f"extractor must be an extractor, such as DCNNExtractor(), not {self.extractor!r}"
            )
        extractor, head = clone(self.extractor), None
        if isinstance(extractor, TrainedExtractor):
            self.classes_ = extractor.fit(X, y, groups).classes_
        else:
            softmax = LogisticRegression(class_weight="balanced", max_iter=1000)
            head = make_pipeline(StandardScaler(), softmax).fit(extractor.fit_transform(X), y)
            self.classes_ = head.classes_
        self.extractor_, self.head_ = extractor, head
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : Images, ndarray of shape (n, h, w), or a list of arrays or paths
            The slices or lesions.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The columns are in the order of ``classes_``.
        """
        check_is_fitted(self)
        if self.head_ is None:
            return self.extractor_.predict_proba(X)
        return self.head_.predict_proba(self.extractor_.transform(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
