"""A master vector that makes up for sizes which nobody measured."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import FeatureUnion

from featurekit._core.estimators import names_out
from featurekit._core.lesions import SIZE_FEATURE, as_lesions
from featurekit._core.rows import IMAGE
from featurekit.datasets import as_images

_FEWEST = 50  # Measured sizes to learn from.


class SizedUnion(FeatureUnion):
    """A ``FeatureUnion`` of blocks, of which one is the lesion's size.

    A classifier that learnt from measured sizes trusts them more than an outline deserves. So where
    a lesion has no measure, its size is predicted from the other blocks, by a ridge regression on
    the training lesions that have one. An outline that is larger than all of those is kept.

    Attributes
    ----------
    size_fit_ : dict or None
        The size's ``column``, the regression's ``weights`` and ``intercept``, and the ``largest``.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the blocks, and learn to predict the size from them.

        Parameters
        ----------
        X : lesions, or a DataFrame that holds them
            The training lesions.
        y : array of shape (n,), optional
            The labels, for blocks that learn from them.
        **params
            Passed to the blocks, as in a ``FeatureUnion``.

        Returns
        -------
        SizedUnion
            This union, fitted.
        """
        self.fit_transform(X, y, **params)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> np.ndarray:
        """Fit as `fit` does, and return the joined blocks.

        Parameters
        ----------
        X, y, **params
            As for `fit`.

        Returns
        -------
        ndarray of shape (n, features)
            The blocks side by side, with each unmeasured size predicted.
        """
        joined = np.asarray(super().fit_transform(X, y, **params))
        return self.fit_sizes(X, joined).with_sizes(X, joined)

    def transform(self, X: Any, **params: Any) -> np.ndarray:
        """Return the joined blocks of new lesions.

        Parameters
        ----------
        X : lesions, or a DataFrame that holds them
            The new lesions.
        **params
            Passed to the blocks, as in a ``FeatureUnion``.

        Returns
        -------
        ndarray of shape (n, features)
            The blocks side by side, with each unmeasured size predicted.
        """
        return self.with_sizes(X, np.asarray(super().transform(X, **params)))

    @staticmethod
    def are_measured(X: Any) -> np.ndarray:
        """Tell which lesions have a size from a mask or from the user.

        Parameters
        ----------
        X : lesions, or a DataFrame that holds them
            The lesions.

        Returns
        -------
        ndarray of bool
            False where the size can only come from an automatic outline.
        """
        images = as_images(X[IMAGE].to_numpy() if isinstance(X, pd.DataFrame) else X)
        lesions = as_lesions(images, "SizedUnion")
        return np.array([lesion.size_source != "image" for lesion in lesions], bool)

    def fit_sizes(self, X: Any, joined: Any) -> Self:
        """Learn to predict the size from the other features, on the lesions that were measured.

        Parameters
        ----------
        X : lesions, or a DataFrame that holds them
            The training lesions.
        joined : ndarray or DataFrame of shape (n, features)
            Their blocks, side by side.

        Returns
        -------
        SizedUnion
            This union.
        """
        measured, column = np.asarray(joined)[self.are_measured(X)], self._size_column()
        self.size_fit_: dict[str, Any] | None = None
        if column is None or measured.shape[1] == 1 or len(measured) < _FEWEST:
            return self
        sizes, others = measured[:, column], np.delete(measured, column, axis=1)
        ridge = Ridge(others.var(axis=0).sum() / 3).fit(others, sizes)
        self.size_fit_ = {
            "column": column,
            "weights": np.insert(ridge.coef_, column, 0),
            "intercept": float(ridge.intercept_),
            "largest": float(sizes.max()),
        }
        return self

    def with_sizes(self, X: Any, joined: Any) -> Any:
        """Replace each unmeasured size by its prediction.

        Parameters
        ----------
        X : lesions, or a DataFrame that holds them
            The lesions.
        joined : ndarray or DataFrame of shape (n, features)
            Their blocks, side by side.

        Returns
        -------
        ndarray or DataFrame, as ``joined`` is
            The same features, with the predicted sizes in place.
        """
        regression, are_measured = self.size_fit_, self.are_measured(X)
        if regression is None or are_measured.all():
            return joined
        column = regression["column"]
        completed = np.array(joined)
        rows = ~are_measured & (completed[:, column] <= regression["largest"])
        completed[rows, column] = completed[rows] @ regression["weights"] + regression["intercept"]
        if isinstance(joined, pd.DataFrame):
            return pd.DataFrame(completed, joined.index, joined.columns)
        return completed

    def _size_column(self) -> int | None:
        names = names_out(self)
        if names is None:
            return None
        return next(
            (place for place, name in enumerate(names) if name.endswith(SIZE_FEATURE)), None
        )
