"""Keep one of each set of columns that say the same thing."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from featurekit._core.checks import check_range
from featurekit.selection._scores import shannon_gain

_BATCH = 256  # Columns whose correlations are held at once.


def representatives(X: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    """For each column, the one that stands for it, which may be itself.

    From the best score down, a column that is still free takes all free columns whose rank
    correlation with it, of either sign, is above ``threshold``. A constant one takes none.
    """
    ranks = rankdata(X, axis=0) - (len(X) + 1) / 2
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-9)
    taken_by, free = np.full(X.shape[1], -1), np.argsort(-scores, kind="stable")
    while len(free):
        are_alike = np.abs(ranks[:, free[:_BATCH]].T @ ranks[:, free]) > min(threshold, 1 - 1e-12)
        for column, alike in zip(free, are_alike, strict=False):
            if taken_by[column] < 0:
                taken_by[free[alike & (taken_by[free] < 0)]] = taken_by[column] = column
        free = free[taken_by[free] < 0]
    return taken_by


@dataclass(eq=False, repr=False)
class CorrelationPruner(SelectorMixin, BaseEstimator):
    """Of columns that are strongly correlated, keep the one with the best :func:`shannon_gain`.

    Parameters
    ----------
    threshold : float
        No two columns that are kept have a Spearman correlation beyond this, of either sign. At 1,
        only columns with the very same order are dropped.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Each column's :func:`shannon_gain`, in bits.
    representatives_ : (n_columns,) int
        The kept column that stands for each.

    Examples
    --------
    >>> X, y = [[1, 10, 5], [2, 20, 1], [3, 30, 7], [4, 40, 2]], ["a", "a", "b", "b"]
    >>> CorrelationPruner().fit(X, y).representatives_.tolist()
    [0, 0, 2]
    """

    threshold: float = 0.9

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Score the columns, and choose one from each correlated set.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The class of each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_range("threshold", self.threshold, 0, 1)
        table, labels = validate_data(self, X, y)
        self.scores_ = shannon_gain(table, labels)
        self.representatives_ = representatives(table, self.scores_, self.threshold)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.representatives_ == np.arange(len(self.representatives_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
