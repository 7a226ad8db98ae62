"""Fitting any scikit-learn estimator so that its inner splits respect groups too."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from featurekit._core.splits import StratifiedGroupSplit
from featurekit.evaluation._plan import grouped_folds


def fit_grouped(estimator: Any, X: Any, y: np.ndarray, groups: np.ndarray) -> Any:
    """Fit a clone of ``estimator``, handing ``groups`` to every step and splitter that takes them.

    An integer ``cv`` ignores groups, and some estimators drop them on the way to their splitter.
    So each ``cv`` is replaced: by explicit splits where its owner sees exactly these rows, and by
    a grouped splitter deeper down.
    """
    model = clone(estimator)
    for part, sees_all_rows in walk(model):
        cv = part.get_params(deep=False).get("cv", False)
        splits = cv is None or type(cv) is int or hasattr(cv, "get_n_splits")
        if splits and not type(part).__module__.startswith("featurekit."):
            try:
                part.set_params(cv=_grouped_cv(cv, y, groups, explicit=sees_all_rows))
            except ValueError as error:
                raise ValueError(f"in the inner cv of {type(part).__name__}: {error}") from error
    with config_context(enable_metadata_routing=True):
        if _takes_groups(model):
            return model.fit(X, y, groups=groups)
    return model.fit(X, y)


def _takes_groups(model: Any) -> bool:
    try:
        return bool(get_routing_for_object(model).consumes("fit", ["groups"]))
    except NotImplementedError:  # Some meta-estimators, such as AdaBoost, route nothing.
        return False


def walk(estimator: Any, sees_all_rows: bool = True) -> Iterator[tuple[Any, bool]]:
    """Yield every estimator in ``estimator``, and whether it is fitted on all of its rows."""
    if isinstance(estimator, list | tuple):
        for item in estimator:
            yield from walk(item, sees_all_rows)
    elif hasattr(estimator, "get_params") and not isinstance(estimator, type):
        yield estimator, sees_all_rows
        passes_rows_on = isinstance(
            estimator, Pipeline | FeatureUnion | ColumnTransformer | SelectFromModel
        )
        children = list(estimator.get_params(deep=False).values())
        yield from walk(children, sees_all_rows and passes_rows_on)


def _grouped_cv(cv: Any, y: np.ndarray, groups: np.ndarray, *, explicit: bool) -> Any:
    if hasattr(cv, "split") and get_routing_for_object(cv).consumes("split", ["groups"]):
        return list(cv.split(y, y, groups)) if explicit else cv
    n_folds = cv if isinstance(cv, int) else getattr(cv, "n_splits", 5)
    if explicit:
        return [(split.train, split.test) for split in grouped_folds(y, groups, n_folds)]
    return StratifiedGroupSplit(n_folds, every_class=False)
