"""Handing each estimator the columns of the rows that it requests, and grouping its splits."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from featurekit._core.estimators import walk
from featurekit._core.splits import StratifiedGroupSplit
from featurekit._core.text import listing, option


def call(estimator: Any, method: str, *args: Any, rows: pd.DataFrame | None) -> Any:
    """Call a method with what it requests. Routing is on for that call alone."""
    if metadata := requested(estimator, method, rows):
        with config_context(enable_metadata_routing=True):
            return getattr(estimator, method)(*args, **metadata)
    return getattr(estimator, method)(*args)


def requested(estimator: Any, method: str, rows: pd.DataFrame | None) -> dict[str, Any]:
    """The metadata that a method requests: any column by its name, ``groups``, or all ``rows``."""
    columns = {} if rows is None else {str(name): name for name in rows}
    if "group" in columns:
        columns["groups"] = "group"
    for part in walk(estimator, _passes_rows_on):
        if isinstance(own := _routing(part), MetadataRequest):
            requests = getattr(own, method).requests
            names = (name if alias is True else alias for name, alias in requests.items())
            needed = {name for name in names if isinstance(name, str) and name.isidentifier()}
            if missing := needed - {*columns, "rows", "sample_weight"}:
                raise ValueError(
                    f"{type(part).__name__} requests the column {listing(map(repr, missing))}, "
                    f"which the data lack. Add it with {option('join')}, or name the column of "
                    f"sites with {option('site')}"
                )
    if rows is None or (routing := _routing(estimator)) is None:
        return {}
    names = routing.consumes(method, [*columns, "rows"])
    return {name: rows if name == "rows" else rows[columns[name]].to_numpy() for name in names}


def with_grouped_splits(estimator: Any, y: np.ndarray, groups: np.ndarray) -> Any:
    """A clone of ``estimator`` whose inner splits divide no group.

    An integer ``cv`` ignores groups, and some estimators drop them on the way to their splitter.
    So each ``cv`` is replaced: by explicit splits where its owner sees exactly these rows, and by
    a grouped splitter deeper down. An estimator that requests groups for itself keeps its ``cv``.
    """
    model = clone(estimator)
    see_all_rows = {id(part) for part in walk(model, _passes_rows_on)}
    for part in walk(model, lambda part: not isinstance(part, FrozenEstimator)):
        cv = part.get_params(deep=False).get("cv", False)
        splits = cv is None or type(cv) is int or hasattr(cv, "get_n_splits")
        if splits and not isinstance(_groups_request(part, "fit"), MetadataRequest):
            try:
                part.set_params(cv=_grouped_cv(cv, y, groups, explicit=id(part) in see_all_rows))
            except ValueError as error:
                raise ValueError(f"in the inner cv of {type(part).__name__}: {error}") from error
    return model


def _passes_rows_on(part: Any) -> bool:
    """Whether it fits its parts on the very rows that it is given."""
    return isinstance(part, Pipeline | FeatureUnion | ColumnTransformer | SelectFromModel)


def _routing(part: Any) -> Any:
    try:
        with config_context(enable_metadata_routing=True):
            return get_routing_for_object(part)
    except (NotImplementedError, RecursionError):  # AdaBoost routes nothing; RidgeCV, to itself.
        return None


def _groups_request(part: Any, method: str) -> Any:
    """The part's own request for groups, or the router that passes them on, or None."""
    routing = _routing(part)
    return routing if routing is not None and routing.consumes(method, ["groups"]) else None


def _grouped_cv(cv: Any, y: np.ndarray, groups: np.ndarray, *, explicit: bool) -> Any:
    if _groups_request(cv, "split") is None:
        n_folds = cv if isinstance(cv, int) else getattr(cv, "n_splits", 5)
        cv = StratifiedGroupSplit(n_folds, every_class=explicit)
    return list(cv.split(y, y, groups)) if explicit else cv
