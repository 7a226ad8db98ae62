"""What the engine runs on a fold: one or more named models, fitted and scored together."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import is_classifier

from featurekit._core.estimators import walk
from featurekit._core.fitting import Scored, fit_grouped, score
from featurekit.evaluation._cases import Cases

#: Why a model was run. A ``candidate`` competes with the ``headline``, an ``ablation`` is the
#: headline on one block, and ``holdout`` is the headline on the rows that the paper set aside.
Role = Literal[
    "headline", "candidate", "ablation", "calibrated", "holdout", "control", "leaky control"
]
CONTROL_ROLES = ("control", "leaky control")


@dataclass(repr=False)
class FoldResult:
    """What one fold gave.

    ``roles`` names the models that are no candidates. ``history`` holds each trained network's
    curves, and ``selection[selector][block]`` the scores, if it has any, and the mask of kept
    columns. ``model`` is the fitted headline, where it was asked for, and ``choice`` the model that
    an inner cross-validation chose.
    """

    predictions: dict[str, Scored] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    selection: dict[str, dict[str, tuple[Any, np.ndarray]]] = field(default_factory=dict)
    model: Any = None
    choice: str | None = None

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
    """Ordinary scikit-learn classifiers or pipelines, by name."""

    def __init__(self, models: Mapping[str, Any]) -> None:
        self.models = {str(name): model for name, model in models.items()}

    @property
    def names(self) -> list[str]:
        return list(self.models)

    def settings(self) -> dict[str, Any]:
        return {"estimators": self.models}

    def headline_only(self) -> "Estimators":
        return Estimators({self.names[0]: self.models[self.names[0]]})

    def fit_predict(self, train: Cases, test: Cases, fold: int, keep: bool) -> FoldResult:
        result = FoldResult()
        for name, estimator in self.models.items():
            model = fit_grouped(estimator, train.X, train.labels, train.groups)
            result.predictions[name] = score(model, test.X)
            result.record_training(name, model)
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
    return Estimators(named)
