"""Keep the features that change little when a lesion is scanned or outlined a little otherwise."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from featurekit._core.agreement import icc
from featurekit._core.checks import check_count, check_range
from featurekit._core.estimators import learns_from_labels
from featurekit._core.images import Images
from featurekit._core.lesions import as_lesions
from featurekit._core.messages import Message, log
from featurekit._core.routing import call
from featurekit.datasets import as_images
from featurekit.extractors._perturbations import COPIES, perturbed


@dataclass(eq=False, repr=False)
class RobustFeatures(TransformerMixin, BaseEstimator):
    """Those of an extractor's features that agree between the training lesions and their copies.

    Each lesion has four copies. All are shifted, turned and noisy; one also has its mask grown, one
    its mask shrunk, and one thicker slices. Only ``fit`` makes copies.

    Parameters
    ----------
    extractor : transformer of lesions
        Give it a ``memory``, and each copy is measured once for all folds.
    min_icc : float
        The least :func:`~featurekit.selection.icc` of a feature that is kept. If none has it, the
        best one is kept, with a warning.
    random_state : int
        With a lesion's own voxels, it settles the copies.

    Attributes
    ----------
    extractor_ : transformer
        A copy of the extractor, fitted on the unchanged lesions.
    icc_, support_ : ndarray
        Each of its features' ICC, which is NaN for a constant one, and whether it is kept.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> from featurekit.extractors import RadiomicsExtractor
    >>> lesions = make_phantoms(6, 1, unit="lesion").images
    >>> robust = RobustFeatures(RadiomicsExtractor()).fit(lesions)
    >>> len(robust.icc_), bool(robust.icc_[robust.support_].min() >= 0.8)
    (53, True)
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    extractor: Any
    min_icc: float = 0.8
    _: KW_ONLY
    random_state: int = 0

    @property
    def name(self) -> str:
        """That of the extractor, which starts its columns' names."""
        return getattr(self.extractor, "name", type(self.extractor).__name__.lower())

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Measure the lesions and their copies, and choose the features that agree.

        Parameters
        ----------
        X : Images or list of Lesion
            The lesions.
        y, groups : array-like of shape (n,), optional
            The class and the patient of each lesion. They are only passed on to the extractor.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Choose the robust features, and return them for the unchanged lesions.

        Parameters
        ----------
        X : Images or list of Lesion
            The lesions.
        y, groups : array-like of shape (n,), optional
            The class and the patient of each lesion. They are only passed on to the extractor.

        Returns
        -------
        ndarray of shape (n, n_kept)
            The features that are kept.
        """
        check_range("min_icc", self.min_icc, 0, 1)
        check_count("random_state", self.random_state, 0)
        lesions = as_lesions(images := as_images(X), "RobustFeatures")
        self.extractor_ = clone(self.extractor)
        if groups is None:
            self.extractor_.fit(images, y)
        else:
            call(
                self.extractor_, "fit", images, y, rows=pd.DataFrame({"group": np.asarray(groups)})
            )
        copies = [Images(perturbed(one, n, self.random_state) for one in lesions) for n in COPIES]
        repeats = [np.asarray(self.extractor_.transform(each)) for each in (images, *copies)]
        self.icc_ = icc(*repeats)
        self.support_ = self.icc_ >= self.min_icc
        if not self.support_.any():
            self.support_[best := np.nan_to_num(self.icc_, nan=-np.inf).argmax()] = True
            text = (
                f"No feature of {self.name} has an ICC of {self.min_icc:g}. Only the best is kept, "
                f"which has {self.icc_[best]:.2f}."
            )
            log(Message("no_robust_feature", "warning", text))
        return repeats[0][:, self.support_]

    def transform(self, X: Any) -> np.ndarray:
        """Measure the robust features. No copies are made.

        Parameters
        ----------
        X : Images or list of Lesion
            The lesions.

        Returns
        -------
        ndarray of shape (n, n_kept)
            The features that are kept.
        """
        check_is_fitted(self)
        return np.asarray(self.extractor_.transform(as_images(X)))[:, self.support_]

    def all_feature_names(self) -> np.ndarray:
        """Name all of the extractor's features, whether or not they are kept.

        Returns
        -------
        ndarray of str
            The names, in the order of ``icc_``.
        """
        check_is_fitted(self)
        try:
            return np.asarray(self.extractor_.get_feature_names_out(), object)
        except AttributeError:
            return np.array([f"{self.name}_{at}" for at in range(len(self.icc_))], object)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the features that are kept.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            The extractor's own names for them.
        """
        return self.all_feature_names()[self.support_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = learns_from_labels(self.extractor)
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = []
        return tags
