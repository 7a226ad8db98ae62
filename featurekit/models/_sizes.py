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
        self.fit_transform(X, y, **params)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> np.ndarray:
        joined = np.asarray(super().fit_transform(X, y, **params))
        return self.fit_joined(X, joined).completed(X, joined)

    def transform(self, X: Any, **params: Any) -> np.ndarray:
        return self.completed(X, np.asarray(super().transform(X, **params)))

    def fit_joined(self, X: Any, joined: np.ndarray) -> Self:
        """Learn from the blocks of ``X``, which are fitted and joined already."""
        names, are_measured = names_out(self), _are_measured(X)
        self.size_fit_: dict[str, Any] | None = None
        columns = [
            at
            for at, name in enumerate(() if names is None else names)
            if name.endswith(SIZE_FEATURE)
        ]
        if columns and joined.shape[1] > 1 and are_measured.sum() >= _FEWEST:
            sizes, others = (
                joined[are_measured, columns[0]],
                np.delete(joined[are_measured], columns[0], 1),
            )
            ridge = Ridge(others.var(axis=0).sum() / 3).fit(others, sizes)
            weights = np.insert(ridge.coef_, columns[0], 0)
            self.size_fit_ = {
                "column": columns[0],
                "weights": weights,
                "intercept": float(ridge.intercept_),
                "largest": float(sizes.max()),
            }
        return self

    def completed(self, X: Any, joined: np.ndarray) -> np.ndarray:
        """The joined blocks of ``X``, with each size that was not measured replaced."""
        if (fit := self.size_fit_) is None:
            return joined
        rows, joined = (
            ~_are_measured(X) & (joined[:, fit["column"]] <= fit["largest"]),
            joined.copy(),
        )
        joined[rows, fit["column"]] = joined[rows] @ fit["weights"] + fit["intercept"]
        return joined


def _are_measured(X: Any) -> np.ndarray:
    images = as_images(X[IMAGE].to_numpy() if isinstance(X, pd.DataFrame) else X)
    return np.array(
        [lesion.size_source != "image" for lesion in as_lesions(images, "SizedUnion")], bool
    )
