"""Fitting any scikit-learn estimator so that its inner splits respect groups, and scoring it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import ClassifierMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from featurekit._core.estimators import walk
from featurekit._core.splits import StratifiedGroupSplit

# These fit their parts on the very rows that they are given.
_PASS_ROWS_ON = Pipeline | FeatureUnion | ColumnTransformer | SelectFromModel


class Scored(NamedTuple):
    """Labels (n,), with scores and perhaps probabilities (n, classes) in sorted class order."""

    labels: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None = None


class MostProbableMixin(ClassifierMixin):
    """For a classifier whose label follows from ``predict_proba``, so one pass gives both."""

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row, (n,)."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]


def fit_grouped(estimator: Any, X: Any, y: np.ndarray, groups: np.ndarray) -> Any:
    """Fit a clone of ``estimator``, handing ``groups`` to every step and splitter that takes them.

    An integer ``cv`` ignores groups, and some estimators drop them on the way to their splitter.
    So each ``cv`` is replaced: by explicit splits where its owner sees exactly these rows, and by
    a grouped splitter deeper down. An estimator that requests groups for itself keeps its ``cv``.
    """
    model = clone(estimator)
    see_all_rows = {id(part) for part in walk(model, lambda p: isinstance(p, _PASS_ROWS_ON))}
    for part in walk(model, lambda part: not isinstance(part, FrozenEstimator)):
        cv = part.get_params(deep=False).get("cv", False)
        splits = cv is None or type(cv) is int or hasattr(cv, "get_n_splits")
        if splits and not isinstance(_groups_request(part, "fit"), MetadataRequest):
            try:
                part.set_params(cv=_grouped_cv(cv, y, groups, explicit=id(part) in see_all_rows))
            except ValueError as error:
                raise ValueError(f"in the inner cv of {type(part).__name__}: {error}") from error
    with config_context(enable_metadata_routing=True):
        if _groups_request(model, "fit") is not None:
            return model.fit(X, y, groups=groups)
    return model.fit(X, y)


def _groups_request(part: Any, method: str) -> Any:
    """The part's own request for groups, or the router that passes them on, or None."""
    try:
        routing = get_routing_for_object(part)
    except (NotImplementedError, RecursionError):  # AdaBoost routes nothing; RidgeCV, to itself.
        return None
    return routing if routing.consumes(method, ["groups"]) else None


def _grouped_cv(cv: Any, y: np.ndarray, groups: np.ndarray, *, explicit: bool) -> Any:
    if _groups_request(cv, "split") is None:
        n_folds = cv if isinstance(cv, int) else getattr(cv, "n_splits", 5)
        cv = StratifiedGroupSplit(n_folds, every_class=explicit)
    return list(cv.split(y, y, groups)) if explicit else cv


def score(model: Any, X: Any) -> Scored:
    """Ask a fitted classifier for all that it can say, transforming ``X`` only once."""
    while isinstance(model := getattr(model, "best_estimator_", model), Pipeline):
        *steps, model = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in steps:
            X = X if hasattr(step, "fit_resample") else step.transform(X)
    if getattr(model, "decision_function_shape", "ovr") != "ovr":
        raise ValueError("one score a class is needed: set decision_function_shape='ovr'")
    probabilities: Any = model.predict_proba(X) if hasattr(model, "predict_proba") else None
    if getattr(model.predict, "__func__", None) is MostProbableMixin.predict:
        labels = model.classes_[np.argmax(probabilities, axis=1)]
    else:
        labels = np.asarray(model.predict(X))
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    else:
        scores = labels[:, None] == model.classes_ if probabilities is None else probabilities
    return Scored(labels, np.asarray(scores, float), probabilities)
