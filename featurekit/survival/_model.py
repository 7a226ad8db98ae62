"""The default model of time to event, and a fitted one with all that its answers need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from featurekit import models
from featurekit._cases.cases import Cases, as_cases
from featurekit._cases.cohort import with_cohort
from featurekit._core.estimators import blocks_of, learns_from_labels, walk
from featurekit._core.fitting import fit_transform, transform, with_parts
from featurekit._core.text import option
from featurekit.datasets import Dataset, FeatureTable
from featurekit.models import ModelInputs
from featurekit.survival._cox import CoxModel, InnerFold, choose_penalty, inner_splits
from featurekit.survival._endpoint import Endpoint, stated_endpoint, without_endpoint
from featurekit.survival._patients import take

# An evaluation holds patients' rows, so it is kept where no copy or file of a model gets it.
_EVALUATIONS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_SET_BY_TRAIN = ("endpoint_", "metadata_")


def make_model(
    data: Dataset | FeatureTable,
    *,
    time: str,
    event: str,
    clinical: str | Iterable[str] = (),
    site: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Pipeline:
    """The default model of time to event, as an unfitted pipeline. Nothing is learnt from the data.

    It has the blocks, selection and scaling of `featurekit.make_model`, and ends in a `CoxModel`.

    Parameters
    ----------
    data : FeatureTable, or Dataset of lesions
        The data that the model is for. Nothing is learnt from them.
    time, event, site : str
        Columns that are no features. ``site`` is optional.
    clinical : names of columns
        One more block, which is kept whole.
    seed : int
        Draws the folds that choose the penalty.
    **options
        Those of `featurekit.make_model`, such as ``backbones``, ``k``, ``steps`` and ``memory``.

    Returns
    -------
    Pipeline
        The unfitted model, which ends in a `CoxModel`.

    Examples
    --------
    >>> from featurekit.survival import read_cohort
    >>> frame = pd.DataFrame({"mm": [31.5, 9.25], "days": [210, 1400], "died": [1, 0]})
    >>> columns = {"time": "days", "event": "died"}
    >>> make_model(read_cohort(frame, **columns), **columns)[-1]
    CoxModel()
    """
    for name in ("classifier", "epochs"):
        if options.pop(name, None) is not None:
            raise ValueError(f"{option(name)} has no effect on time to event")
    if options.get("equal_blocks") is False:
        raise ValueError("a Cox model's penalty needs the blocks on one scale: keep them equal")
    cases = with_cohort(as_cohort(data, stated_endpoint(time, event, None)), clinical, site)
    model = models.make_model(cases, classifier=CoxModel(random_state=seed), seed=seed, **options)
    check_model(model)
    return model


def as_cohort(data: Any, endpoint: Endpoint) -> Cases:
    """A table or lesions as cases, of whose features the time and the event are none."""
    if not isinstance(data, Dataset | FeatureTable):
        raise ValueError("give the data as read_cohort, read_features or load_lesions return them")
    cases = as_cases(data)
    if cases.of_slices:
        raise ValueError(
            "time to event is for lesions and for tables, and these are slices. If they are masks "
            f"or crops of lesions, read them with {option('unit', 'lesion')}"
        )
    if cases.label_trained:
        raise ValueError("these features were trained on classes, and hold only for those")
    return without_endpoint(cases, endpoint.time, endpoint.event)


def check_model(model: Any) -> None:
    """Refuse all but a pipeline whose networks are frozen, and which ends in a Cox model."""
    if isinstance(model, SurvivalModel):
        raise ValueError(
            "this model is already trained. To test it as it is, call validate(model, data). To "
            "refit its recipe, pass model.estimator"
        )
    if type(model) is not Pipeline or len(model) < 2 or not isinstance(model[-1], CoxModel):
        raise ValueError(
            "time to event needs a Pipeline that ends in a CoxModel: give make_model the time and "
            "the event too"
        )
    for name, block in blocks_of(model).items():
        if learns_from_labels(block["extract"]):
            raise ValueError(
                f"the backbone {name!r} is trained on classes, and cannot learn from times: name "
                f"others in {option('backbones')}"
            )


@dataclass(eq=False, repr=False)
class SurvivalModel(BaseEstimator):
    """A pipeline that ends in a `CoxModel`, with the cut between low and high risk.

    A selector has seen the outcomes, so the features that it kept look better than they are. Where
    one drops any, ``fit`` therefore repeats every step in the folds that choose the penalty.

    Parameters
    ----------
    estimator : Pipeline
        As from `make_model`.

    Attributes
    ----------
    estimator_ : Pipeline
        Fitted on every row.
    cut_ : float
        The median risk of the training rows. Above it, a risk is high.
    endpoint_, horizon_, size_, site_, group_, window_
        In a model from `train`: the fields of its `Endpoint`; the time at which it states survival;
        its columns of sizes, sites and patients; and the window that its lesions were read through.
    controls_ : dict
        Likewise, the fitted models of size and of the clinical columns, for `validate`.
    novelty_, ranges_, beats_chance_, metadata_
        Likewise, as for `featurekit.models.CalibratedModel`.
    fingerprints_ : ndarray
        Likewise, a short hash of each training patient's features or pixels, in sorted order.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from featurekit.survival import make_outcome
    >>> X, y = np.array([[4], [2], [3], [1]]), make_outcome([5, 8, 13, 21], [1, 1, 1, 0])
    >>> model = SurvivalModel(make_pipeline(StandardScaler(), CoxModel(penalty=1))).fit(X, y)
    >>> model.answers(X, horizon=10)["risk_group"].tolist()
    ['high', 'low', 'high', 'low']
    """

    estimator: Any

    def fit(self, X: Any, y: np.ndarray, rows: pd.DataFrame | None = None) -> Self:
        """Choose the penalty, and fit every step.

        Parameters
        ----------
        X : DataFrame, matrix or images
            What the pipeline takes, with one row for each patient.
        y : ndarray
            From `make_outcome`.
        rows : DataFrame, optional
            Any ``group`` that the inner folds must keep whole, and the columns that steps request.

        Returns
        -------
        self
            This model, fitted.
        """
        check_model(self.estimator)
        for name in _SET_BY_TRAIN:  # They told of another fit.
            self.__dict__.pop(name, None)
        rows = pd.DataFrame(index=range(len(y))) if rows is None else rows
        rows = rows if "group" in rows else rows.assign(group=np.arange(len(y)))
        name, cox = self.estimator.steps[-1]
        fitted, features = fit_transform(self.estimator[:-1], X, y, rows)

        cox = clone(cox)
        if cox.penalty is None and _has_used_outcomes(fitted):
            splits = inner_splits(y, rows["group"], cox.cv, cox.random_state)
            folds = (self._inner_fold(X, y, rows, train) for train, _ in splits)
            cox.set_params(penalty=choose_penalty(folds, y))
        cox.fit(features, y, rows["group"])
        self.estimator_ = with_parts(self.estimator, [*fitted.steps, (name, cox)])
        self.cut_ = float(np.median(cox.predict(features)))
        return self

    def _inner_fold(
        self, X: Any, y: np.ndarray, rows: pd.DataFrame, train: np.ndarray
    ) -> InnerFold:
        fitted, _ = fit_transform(self.estimator[:-1], take(X, train), y[train], rows.iloc[train])
        return InnerFold(np.asarray(transform(fitted, X, rows), float), train)

    def answers(self, X: Any, horizon: float, rows: pd.DataFrame | None = None) -> pd.DataFrame:
        """What the model says of each row.

        Parameters
        ----------
        X, rows
            As for `fit`.
        horizon : float
            The time for which survival is stated.

        Returns
        -------
        DataFrame
            The ``risk``, as from `CoxModel.predict`; its ``risk_group``, low or high; and the
            ``survival``, which is the probability of being without the event after ``horizon``.
        """
        check_is_fitted(self)
        cox = self.estimator_[-1]
        risks = cox.predict(transform(self.estimator_[:-1], X, rows))
        return pd.DataFrame(
            {
                "risk": risks,
                "risk_group": np.where(risks > self.cut_ + 1e-12, "high", "low"),
                "survival": cox.survival(risks, horizon),
            }
        )

    @property
    def evaluation_(self) -> Any:
        """The `SurvivalEvaluation` that `train` made of this very object. A file has None."""
        return _EVALUATIONS.get(self)

    @evaluation_.setter
    def evaluation_(self, evaluation: Any) -> None:
        _EVALUATIONS[self] = evaluation


def _has_used_outcomes(fitted: Any) -> bool:
    """Whether the outcomes shaped what these steps give. One that kept every column did not."""
    steps = (part for part in walk(fitted) if not isinstance(part, Pipeline | FeatureUnion))
    return any(
        not isinstance(step, SelectorMixin) or not step.get_support().all()
        for step in steps
        if learns_from_labels(step)
    )


def trained_inputs(model: Any) -> ModelInputs:
    """What a model from `train` takes."""
    if not isinstance(model, SurvivalModel) or not hasattr(model, "endpoint_"):
        raise ValueError(
            f"expected a model of time to event, as from train with {option('time')} and "
            f"{option('event')}, not a {type(model).__name__}"
        )
    return replace(ModelInputs.of(model.estimator_), window=model.window_)


def trained_horizon(model: SurvivalModel, horizon: float | None) -> float:
    """The time that is asked for, or else the model's own."""
    if horizon is None:
        return model.horizon_
    longest = model.estimator_[-1].times_[-1]
    if not 0 < horizon <= longest:
        raise ValueError(
            f"{option('horizon')} must lie above 0 and within the longest follow-up in training, "
            f"which was {longest:g} in the units of {model.endpoint_['time']!r}"
        )
    return float(horizon)
