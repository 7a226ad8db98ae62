"""Fitting any scikit-learn estimator a step at a time, so that models can share their steps."""

import copy
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.pipeline import FeatureUnion, Pipeline

from featurekit._core.estimators import is_plain_union
from featurekit._core.routing import call, requested, with_grouped_splits

Sides = tuple[Any, ...]  # What a step is given: for the training rows, and for any test rows.
Steps = Sequence[tuple[str, Any]]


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


class Fitter:
    """Fits clones on one set of training rows, and passes any test rows through them.

    A step that several models hold, as the same object after the same steps, is fitted once.
    ``rows`` has a table for each side, from which steps get the columns that they request.
    """

    def __init__(self, y: np.ndarray, *rows: pd.DataFrame) -> None:
        self.y, self.rows, self._is_kept = y, rows, True
        # By the ids of a step and its input, which are kept so that their ids stay their own.
        self._done: dict[tuple[int, int], tuple[Any, Sides, Any, Sides]] = {}

    def for_these_rows_only(self) -> "Fitter":
        """The same, for a model that is not kept. Its union may skip what only other rows need."""
        other = copy.copy(self)
        other._is_kept = False
        return other

    def fit(self, model: Any, X: Sides) -> Any:
        """The fitted model."""
        if _is_skipped(model):
            return model
        if not _is_pipeline(model):
            return call(self._clone(model), "fit", X[0], self.y, rows=self.rows[0])
        front, X = self.up_to_last(model, X)
        name, last = front.steps[-1]
        return with_parts(front, [*front.steps[:-1], (name, self.fit(last, X))])

    def up_to_last(self, model: Any, X: Sides) -> tuple[Pipeline, Sides]:
        """The model as a pipeline that is fitted but for its last step, and what that is given."""
        model = model if _is_pipeline(model) else Pipeline([("model", model)])
        steps, X = self.chain(model.steps[:-1], X)
        return with_parts(model, [*steps, model.steps[-1]]), X

    def chain(self, steps: Steps, X: Sides) -> tuple[Steps, Sides]:
        """The fitted transformers, and what they make of ``X`` one after another."""
        fitted = []
        for name, step in steps:
            if _is_union(step):  # Its branches are kept, and a second copy of them would not pay.
                step, X = self._fit_transform(step, X)
            elif not _is_skipped(step):
                if (id(step), id(X)) not in self._done:
                    self.remember(step, X, *self._fit_transform(step, X))
                _, _, step, X = self._done[id(step), id(X)]
            fitted.append((name, step))
        return fitted, X

    def remember(self, step: Any, X: Sides, fitted: Any, output: Sides) -> None:
        """Take a step's work on ``X`` as done."""
        self._done[id(step), id(X)] = step, X, fitted, output

    def keep_only(self, step_ids: Container[int]) -> None:
        """Free what other steps made, and all that was made of that."""
        freed = set()
        for key, (step, X, _, output) in list(self._done.items()):
            if id(step) not in step_ids or id(X) in freed:
                freed.add(id(output))
                del self._done[key]

    def seen_by(self, fitted: Any) -> tuple[Any, Any]:
        """The training rows as a fitted step took them and as it gave them. None if not kept."""
        given, output = self.sides_of(fitted) or ((None,), (None,))
        return given[0], output[0]

    def sides_of(self, fitted: Any) -> tuple[Sides, Sides] | None:
        """The same for every side."""
        return next(((X, out) for _, X, step, out in self._done.values() if step is fitted), None)

    def _fit_transform(self, step: Any, X: Sides) -> tuple[Any, Sides]:
        if _is_pipeline(step):  # Nothing inside it is shared, so its stages need not be kept.
            steps, X = Fitter(self.y, *self.rows).chain(step.steps, X)
            return with_parts(step, steps), X
        if _is_union(step):
            branches = {name: self._branch(branch, X) for name, branch in step.transformer_list}
            sides = list(zip(*(output for _, output in branches.values()), strict=True))
            if all(isinstance(block, np.ndarray) for block in sides[0]):  # Else the union joins.
                fitted = with_parts(step, [(name, part) for name, (part, _) in branches.items()])
                joined = tuple(map(np.hstack, sides))
                if hasattr(fitted, "fit_complete"):
                    joined = fitted.fit_complete(X, joined, is_kept=self._is_kept)
                return fitted, joined
        # The usual fit_transform would hand transform no metadata.
        if requested(step, "transform", self.rows[0]) or not hasattr(step, "fit_transform"):
            fitted = call(self._clone(step), "fit", X[0], self.y, rows=self.rows[0])
            first = call(fitted, "transform", X[0], rows=self.rows[0])
        else:
            fitted = self._clone(step)
            first = call(fitted, "fit_transform", X[0], self.y, rows=self.rows[0])
        tests = zip(X[1:], self.rows[1:], strict=True)
        return fitted, (first, *(call(fitted, "transform", x, rows=rows) for x, rows in tests))

    def _branch(self, branch: Any, X: Sides) -> tuple[Any, Sides]:
        if not _is_pipeline(branch):
            return self._fit_transform(branch, X)
        steps, X = self.chain(branch.steps, X)
        return with_parts(branch, steps), X

    def _clone(self, estimator: Any) -> Any:
        return with_grouped_splits(estimator, self.y, self.rows[0]["group"].to_numpy())


def last_step(model: Any) -> Any:
    return model[-1] if _is_pipeline(model) else model


def with_parts(model: Pipeline | FeatureUnion, parts: Steps) -> Any:
    """The same pipeline or union, holding these very objects."""
    other = copy.copy(model)
    setattr(other, "steps" if isinstance(model, Pipeline) else "transformer_list", list(parts))
    return other


def _is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str)


def _is_pipeline(step: Any) -> bool:
    """Whether it only runs its steps in turn, which a subclass may not."""
    # From scikit-learn 1.10, transform_input names X_val by default. We pass none.
    return type(step) is Pipeline and set(step.transform_input or ()) <= {"X_val"}


def _is_union(step: Any) -> bool:
    if not is_plain_union(step) or step.transformer_weights:
        return False
    return not any(_is_skipped(branch) for _, branch in step.transformer_list)


def score(model: Any, X: Any, rows: pd.DataFrame | None = None) -> Scored:
    """Ask a fitted classifier for all that it can say, transforming ``X`` only once."""
    while isinstance(model := getattr(model, "best_estimator_", model), Pipeline):
        *steps, model = (step for _, step in model.steps if not _is_skipped(step))
        for step in steps:
            X = X if hasattr(step, "fit_resample") else call(step, "transform", X, rows=rows)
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
