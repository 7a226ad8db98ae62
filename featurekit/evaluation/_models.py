"""What the engine runs on a fold: one or more named models, fitted and scored together."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

from featurekit._core.estimators import walk
from featurekit._core.fitting import Scored, fit_grouped, score
from featurekit.classifiers import KernelSVM
from featurekit.evaluation._cases import Cases
from featurekit.evaluation._ranking import describe_pipeline
from featurekit.selection import ClinicalEncoder

#: Why a model was run. A ``candidate`` competes with the ``headline``, an ``ablation`` is the
#: headline on one block, a ``baseline`` is a stock classifier on all features, and ``holdout`` is
#: the headline on the rows that the paper set aside.
Role = Literal[
    "headline",
    "candidate",
    "ablation",
    "baseline",
    "calibrated",
    "holdout",
    "control",
    "leaky control",
]
CONTROL_ROLES = ("control", "leaky control")
CLINICAL = "clinical"  # The name of the clinical columns' block.


@dataclass(frozen=True)
class Choice:
    """What an inner cross-validation can choose: a model, and for a sweep its ``C`` and ``k``."""

    model: str
    C: float | None = None
    k: int | None = None

    def __str__(self) -> str:
        settings = {"C": self.C, "k": self.k}
        return ", ".join([self.model, *(f"{n} = {v:g}" for n, v in settings.items() if v)])


@dataclass(repr=False)
class FoldResult:
    """What one fold gave.

    ``roles`` names the models that are no candidates. ``history`` holds each trained network's
    curves, and ``selection[selector][block]`` the scores, if it has any, and the mask of kept
    columns. ``features`` describes the headline's features and ``model`` is the fitted headline,
    where they were asked for. ``choice`` is what an inner cross-validation chose.
    """

    predictions: dict[str, Scored] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    selection: dict[str, dict[str, tuple[Any, np.ndarray]]] = field(default_factory=dict)
    model: Any = None
    choice: Choice | None = None
    features: pd.DataFrame | None = None

    def record_training(self, name: str, fitted: Any) -> None:
        """Keep the curves of any network in ``fitted``."""
        for part in walk(fitted):
            if history := getattr(part, "history_", None):
                self.history[name] = history


class Models(ABC):
    """Named models that are evaluated on the same folds."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The headline, then the other candidates."""

    @abstractmethod
    def fit_predict(self, train: Cases, test: Cases, fold: int, keep: bool) -> FoldResult:
        """Fit, and score the unlabelled ``test``. With ``keep``, return the fitted headline too."""

    def choices(self) -> list[Choice]:
        """What nested cross-validation chooses from. Of equals, it takes the first."""
        return [Choice(name) for name in self.names]

    def trying(self, choices: Sequence[Choice]) -> Self:
        """The same, made to score ``choices`` and nothing else, each under ``str(choice)``."""
        return self

    def choosing(self, choice: Choice) -> Self:
        """The same, made to score ``choice`` too, and to describe its features."""
        return self

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The unfitted estimators that the models are made of, for the result's settings."""

    @abstractmethod
    def headline_only(self) -> "Models":
        """The same, with no work spent on the other models."""

    def for_data(self, cases: Cases) -> Self:
        """The same, once it is known what they will be given."""
        if cases.label_trained:
            raise ValueError(
                "label-trained features have one matrix for each fold, which an ordinary estimator "
                "cannot follow: evaluate EntropySweep.of_table(...), or the images"
            )
        return self

    def inputs(self, X: Any) -> Any:
        """Apply the steps that learn nothing and come before augmentation."""
        return X

    def prepared(self, X: Any, fit_once: Cases | None = None) -> Self:
        """Do ahead, for all of ``X``, the work that every fold shares."""
        return self

    def without_controls(self) -> Self:
        """The same, less any controls of its own."""
        return self


class Estimators(Models):
    """Ordinary scikit-learn classifiers or pipelines, by name.

    Beside the one that is ``described``, any clinical columns are also tried alone.
    """

    def __init__(self, models: Mapping[str, Any], described: str | None = None) -> None:
        self.models = {str(name): model for name, model in models.items()}
        self.described = described

    def trying(self, choices: Sequence[Choice]) -> Self:
        return type(self)({choice.model: self.models[choice.model] for choice in choices})

    def choosing(self, choice: Choice) -> Self:
        return type(self)(self.models, choice.model)

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def settings(self) -> dict[str, Any]:
        return {"estimators": self.models}

    def headline_only(self) -> "Estimators":
        return Estimators({self.names[0]: self.models[self.names[0]]})

    def fit_predict(self, train: Cases, test: Cases, fold: int, keep: bool) -> FoldResult:
        result, models = FoldResult(), dict(self.models)
        X_train, X_test = train.model_input(), test.model_input()
        if train.clinical and self.described and (alone := f"alone/{CLINICAL}") not in models:
            svm = KernelSVM("linear", class_weight="balanced", standardise=False)
            models[alone] = make_pipeline(ClinicalEncoder(list(train.clinical)), svm)
            result.roles[alone] = "ablation"
        for name, estimator in models.items():
            model = fit_grouped(estimator, X_train, train.labels, train.groups)
            result.predictions[name] = score(model, X_test)
            result.record_training(name, model)
            if name == self.described:
                result.features = describe_pipeline(model, train)
            if keep and result.model is None:
                result.model = model
        return result


def as_models(estimator: Any) -> Models:
    """Take an estimator, a dict of them by name, or ready ``Models``."""
    if isinstance(estimator, Models):
        return estimator
    named = estimator if isinstance(estimator, Mapping) else {"model": estimator}
    for model in named.values() or [None]:
        if not hasattr(model, "__sklearn_tags__") or not is_classifier(model):
            raise ValueError(f"expected a classifier, or a dict of them by name, not {model!r}")
    return Estimators(named, described=str(next(iter(named))))
