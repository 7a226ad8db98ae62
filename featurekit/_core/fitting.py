"""Fitting and scoring any scikit-learn estimator, with the columns of the rows that it requests.

Pipelines and unions are taken a step at a time. So every step gets its columns, and has its inner
splits made of whole groups.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.pipeline import FeatureUnion, Pipeline

from featurekit._core.estimators import best_of, is_plain_union
from featurekit._core.routing import call, requested, with_grouped_splits

Steps = Sequence[tuple[str, Any]]  # As in a Pipeline: each with its name.


class Scored(NamedTuple):
    """Labels (n,), with scores and perhaps probabilities (n, classes) in sorted class order."""

    labels: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None = None


class LabelsFromProbabilitiesMixin(ClassifierMixin):
    """For a classifier whose label follows from ``predict_proba``, so one pass gives both."""

    def predict(self, X: Any, **metadata: Any) -> np.ndarray:
        """Return the class of each row, (n,)."""
        return self.labels_for(self.predict_proba(X, **metadata))

    def labels_for(self, probabilities: np.ndarray) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes_[np.argmax(probabilities, axis=1)]


def fit(model: Any, X: Any, y: np.ndarray, rows: pd.DataFrame) -> Any:
    """A fitted clone of ``model``. ``rows`` has each row's ``group``, and any other columns."""
    if _is_skipped(model):
        return model
    if not is_plain_pipeline(model):
        return call(_clone(model, y, rows), "fit", X, y, rows=rows)
    steps, X = _fit_steps(model.steps[:-1], X, y, rows)
    name, last = model.steps[-1]
    return with_parts(model, [*steps, (name, fit(last, X, y, rows))])


def fit_transform(step: Any, X: Any, y: np.ndarray, rows: pd.DataFrame) -> tuple[Any, Any]:
    """A fitted clone of a transformer, and what it makes of ``X``."""
    if _is_skipped(step):
        return step, X
    if is_plain_pipeline(step):
        steps, X = _fit_steps(step.steps, X, y, rows)
        return with_parts(step, steps), X
    if is_plain_union(step):
        branches, outputs = [], []
        for name, branch in step.transformer_list:
            fitted, output = fit_transform(branch, X, y, rows)
            branches.append((name, fitted))
            outputs.append(output)
        union = with_parts(step, branches)
        joined = join_branches(union, outputs)
        if hasattr(union, "fit_sizes"):
            joined = union.fit_sizes(X, joined).with_sizes(X, joined)
        return union, joined

    fitted = _clone(step, y, rows)
    if hasattr(step, "fit_transform") and not requested(step, "transform", rows):
        return fitted, call(fitted, "fit_transform", X, y, rows=rows)
    # The usual fit_transform would hand transform no metadata.
    fitted = call(fitted, "fit", X, y, rows=rows)
    return fitted, call(fitted, "transform", X, rows=rows)


def transform(step: Any, X: Any, rows: pd.DataFrame | None) -> Any:
    """What a transformer from `fit_transform` makes of other rows."""
    if _is_skipped(step):
        return X
    if is_plain_pipeline(step):
        for _, part in step.steps:
            X = transform(part, X, rows)
        return X
    if is_plain_union(step):
        outputs = [transform(branch, X, rows) for _, branch in step.transformer_list]
        joined = join_branches(step, outputs)
        return step.with_sizes(X, joined) if hasattr(step, "with_sizes") else joined
    return call(step, "transform", X, rows=rows)


def join_branches(union: FeatureUnion, outputs: Sequence[Any]) -> Any:
    """The outputs of a fitted union's branches side by side, as the union itself joins them."""
    weights = union.transformer_weights or {}
    outputs = [
        output * weights[name] if name in weights else output
        for (name, _), output in zip(union.transformer_list, outputs, strict=True)
    ]
    if any(map(sparse.issparse, outputs)):
        return sparse.hstack(outputs).tocsr()
    joined = np.hstack(outputs)
    if all(isinstance(part, pd.DataFrame) for part in outputs):
        names = [
            f"{branch}__{column}" if union.verbose_feature_names_out else column
            for (branch, _), part in zip(union.transformer_list, outputs, strict=True)
            for column in part
        ]
        return pd.DataFrame(joined, outputs[0].index, names).infer_objects()
    return joined


def with_parts(model: Pipeline | FeatureUnion, parts: Steps) -> Any:
    """The same pipeline or union, holding these very objects."""
    other = copy.copy(model)
    setattr(other, "steps" if isinstance(model, Pipeline) else "transformer_list", list(parts))
    return other


def is_plain_pipeline(step: Any) -> bool:
    """Whether it only runs its steps in turn, which a subclass may not."""
    # From scikit-learn 1.10, transform_input names X_val by default. We pass none.
    return type(step) is Pipeline and set(step.transform_input or ()) <= {"X_val"}


def _fit_steps(steps: Steps, X: Any, y: np.ndarray, rows: pd.DataFrame) -> tuple[Steps, Any]:
    fitted_steps = []
    for name, step in steps:
        fitted, X = fit_transform(step, X, y, rows)
        fitted_steps.append((name, fitted))
    return fitted_steps, X


def _clone(estimator: Any, y: np.ndarray, rows: pd.DataFrame) -> Any:
    return with_grouped_splits(estimator, y, rows["group"].to_numpy())


def _is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str)


def flattened(model: Any) -> tuple[list[Any], Any]:
    """A fitted model's transformers and its classifier, through any pipelines and searches."""
    transformers, model = [], best_of(model)
    while isinstance(model, Pipeline):
        *steps, last = (step for _, step in model.steps if not _is_skipped(step))
        transformers += [step for step in steps if not hasattr(step, "fit_resample")]
        model = best_of(last)
    return transformers, model


def score(model: Any, X: Any, rows: pd.DataFrame | None = None) -> Scored:
    """Ask a fitted classifier for all that it can say, transforming ``X`` only once."""
    steps, model = flattened(model)
    for step in steps:
        X = call(step, "transform", X, rows=rows)
    if getattr(model, "decision_function_shape", "ovr") != "ovr":
        raise ValueError("one score a class is needed: set decision_function_shape='ovr'")

    probabilities: Any = None
    if hasattr(model, "predict_proba"):
        probabilities = call(model, "predict_proba", X, rows=rows)
    if getattr(model.predict, "__func__", None) is LabelsFromProbabilitiesMixin.predict:
        labels = model.labels_for(probabilities)
    else:
        labels = np.asarray(call(model, "predict", X, rows=rows))
    if hasattr(model, "decision_function"):
        scores = call(model, "decision_function", X, rows=rows)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    else:
        scores = labels[:, None] == model.classes_ if probabilities is None else probabilities
    return Scored(labels, np.asarray(scores, float), probabilities)
