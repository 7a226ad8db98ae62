"""A master vector that makes up for sizes which nobody measured."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import FeatureUnion

from featurekit._core.estimators import names_out
from featurekit._core.fitting import Sides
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
        return self.fit_complete((X,), (joined,))[0]

    def transform(self, X: Any, **params: Any) -> np.ndarray:
        return self._completed(np.asarray(super().transform(X, **params)), _are_measured(X))

    def fit_complete(self, X: Sides, joined: Sides, is_kept: bool = True) -> Sides:
        """Learn from the first of the ``joined`` blocks, and fill in the sizes that each lacks.

        A union that is not kept for other lesions has nothing to learn if these lack none.
        """
        are_measured = [_are_measured(side) for side in X]
        is_needed = is_kept or not np.concatenate(are_measured).all()
        self.size_fit_ = self._regression(joined[0][are_measured[0]]) if is_needed else None
        return tuple(map(self._completed, joined, are_measured))

    def _regression(self, measured: np.ndarray) -> dict[str, Any] | None:
        names = names_out(self)
        columns = [
            at
            for at, name in enumerate(() if names is None else names)
            if name.endswith(SIZE_FEATURE)
        ]
        if not columns or measured.shape[1] == 1 or len(measured) < _FEWEST:
            return None
        sizes, others = measured[:, columns[0]], np.delete(measured, columns[0], 1)
        ridge = Ridge(others.var(axis=0).sum() / 3).fit(others, sizes)
        return {
            "column": columns[0],
            "weights": np.insert(ridge.coef_, columns[0], 0),
            "intercept": float(ridge.intercept_),
            "largest": float(sizes.max()),
        }

    def _completed(self, joined: np.ndarray, are_measured: np.ndarray) -> np.ndarray:
        if (fit := self.size_fit_) is None or are_measured.all():
            return joined
        rows, joined = ~are_measured & (joined[:, fit["column"]] <= fit["largest"]), joined.copy()
        joined[rows, fit["column"]] = joined[rows] @ fit["weights"] + fit["intercept"]
        return joined


def _are_measured(X: Any) -> np.ndarray:
    images = as_images(X[IMAGE].to_numpy() if isinstance(X, pd.DataFrame) else X)
    return np.array(
        [lesion.size_source != "image" for lesion in as_lesions(images, "SizedUnion")], bool
    )
