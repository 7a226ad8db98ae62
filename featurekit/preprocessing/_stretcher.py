"""Copies of lesions as they would be saved without Hounsfield units."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from featurekit._core.images import Images
from featurekit._core.lesions import DerivedLesion, as_lesions
from featurekit._core.patches import Patch
from featurekit.datasets import as_images


class StretchedCopies(BaseEstimator):
    """Add a copy of each lesion, stretched from its crop's lowest value to its highest.

    Many collections save their crops in that way. A model that has also learnt from such copies
    depends less on the scale of its input. Give it to `evaluate` or `train` as the ``augmenter``.

    Attributes
    ----------
    sample_indices_ : ndarray of int
        For each row of the last result, the row of ``X`` that it came from.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(2, 1, unit="lesion")
    >>> StretchedCopies().fit_resample(data.images, data.labels)[1].tolist()
    ['benign', 'malignant', 'benign', 'malignant']
    """

    def fit_resample(self, X: Any, y: Any) -> tuple[Images, np.ndarray]:
        """Add a stretched copy of each lesion.

        Parameters
        ----------
        X : Images or list of Lesion
            The lesions.
        y : array-like of shape (n,)
            The class of each lesion.

        Returns
        -------
        images : Images
            The n lesions, and then their n copies. A copy is computed when it is used.
        labels : ndarray
            The class of each of those images.
        """
        lesions = as_lesions(as_images(X), "StretchedCopies")
        copies = [DerivedLesion(lesion, Patch.stretched, "stretched") for lesion in lesions]
        self.sample_indices_ = np.tile(np.arange(len(lesions)), 2)
        return Images([*lesions, *copies]), np.asarray(y)[self.sample_indices_]
