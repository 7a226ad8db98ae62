"""What the engine runs on a fold: one or more named models, fitted and scored together."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from featurekit.evaluation._cases import take
from featurekit.evaluation._inner import fit_grouped, walk


@dataclass(frozen=True)
class Rows:
    """Some rows of an evaluation. ``index`` is their place in the whole; copies have none."""

    X: Any
    y: np.ndarray
    groups: np.ndarray
    index: np.ndarray | None

    def __getitem__(self, rows: np.ndarray) -> Rows:
        index = None if self.index is None else self.index[rows]
        return Rows(take(self.X, rows), self.y[rows], self.groups[rows], index)


@dataclass(frozen=True)
class Unlabelled:
    """The test rows as a model gets them: without their labels."""

    X: Any
    index: np.ndarray | None
    fold: int


class Scored(NamedTuple):
    """Labels (n,), with scores and perhaps probabilities (n, classes) in sorted class order."""

    labels: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray | None = None


@dataclass
class FoldResult:
    """What one fold gave.

    ``history`` holds each trained network's curves, and ``selection[selector][backbone]`` the
    entropy scores and the mask of kept columns. ``model`` is the fitted headline, where it was
    asked for, and ``choice`` the model that an inner cross-validation chose.
    """

    predictions: dict[str, Scored] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    selection: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = field(default_factory=dict)
    model: Any = None
    choice: str | None = None


class Models(ABC):
    """Named models that are evaluated on the same folds. The first is the headline."""

    #: True where the features were made for fixed folds by networks that saw the labels.
    label_trained = False

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The models that compete, without controls."""

    @abstractmethod
    def fit_predict(self, train: Rows, test: Unlabelled, *, keep: bool = False) -> FoldResult:
        """Fit on ``train`` and score ``test``. With ``keep``, return the fitted headline too."""

    @abstractmethod
    def estimators(self) -> list[Any]:
        """The unfitted estimators that the models are made of."""

    @abstractmethod
    def headline_only(self) -> Models:
        """The same, with no work spent on the other models."""

    def inputs(self, X: Any) -> Any:
        """Apply the steps that learn nothing and come before augmentation."""
        return X

    def prepared(self, X: Any, fit_once: Rows | None = None) -> Models:
        """Do ahead, for all of ``X``, the work that every fold shares."""
        return self

    def without_controls(self) -> Models:
        """The same, less any controls of its own."""
        return self

    def parts(self) -> list[Any]:
        """Every estimator, however deeply it is nested."""
        return [part for part, _ in walk(self.estimators())]


class Estimators(Models):
    """Ordinary scikit-learn classifiers or pipelines, by name."""

    def __init__(self, models: Mapping[str, Any]) -> None:
        self.models = {str(name): model for name, model in models.items()}
        for model in self.models.values() or [None]:
            if not hasattr(model, "__sklearn_tags__") or not is_classifier(model):
                raise ValueError(f"expected a classifier, or a dict of them by name, not {model!r}")

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def estimators(self) -> list[Any]:
        return list(self.models.values())

    def headline_only(self) -> Estimators:
        return Estimators({self.names[0]: self.models[self.names[0]]})

    def fit_predict(self, train: Rows, test: Unlabelled, *, keep: bool = False) -> FoldResult:
        result = FoldResult()
        for name, estimator in self.models.items():
            model = fit_grouped(estimator, train.X, train.y, train.groups)
            result.predictions[name] = score(model, test.X)
            for part, _ in walk(model):
                if history := getattr(getattr(part, "extractor_", part), "history_", None):
                    result.history[name] = history
            if keep and result.model is None:
                result.model = model
        return result


def as_models(estimator: Any) -> Models:
    """Take an estimator, a dict of them by name, or ready ``Models``."""
    if isinstance(estimator, Models):
        return estimator
    return Estimators(estimator if isinstance(estimator, Mapping) else {"model": estimator})


def score(model: Any, X: Any) -> Scored:
    """Ask a fitted classifier for all that it can say, transforming ``X`` only once."""
    while isinstance(model, Pipeline):
        *steps, model = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in steps:
            X = X if hasattr(step, "fit_resample") else step.transform(X)
    labels = np.asarray(model.predict(X))
    probabilities = model.predict_proba(X) if hasattr(model, "predict_proba") else None
    if getattr(model, "decision_function_shape", "ovr") != "ovr":
        raise ValueError("one score a class is needed: set decision_function_shape='ovr'")
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    else:
        scores = labels[:, None] == model.classes_ if probabilities is None else probabilities
    return Scored(labels, np.asarray(scores, float), probabilities)
