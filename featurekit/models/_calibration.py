"""Probabilities from decision scores, learnt only on groups that the scoring model never saw."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._cases.cases import Cases, as_labelled, with_groups
from featurekit._core.checks import check_choice
from featurekit._core.fitting import LabelsFromProbabilitiesMixin, Scored, fit, score
from featurekit._core.probabilities import (
    calibrated,
    fit_calibration,
    margin_for_sensitivity,
    ranked_scores,
)
from featurekit._core.question import Question, check_sensitivity
from featurekit._core.splits import StratifiedGroupSplit
from featurekit._core.text import in_a_sentence
from featurekit.models._novelty import NoveltyCheck
from featurekit.models._ranges import RangeCheck

# An evaluation holds patients' rows, so it is kept where no copy or file of a model gets it.
_EVALUATIONS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_SET_BY_TRAIN = ("question_", "window_", "site_", "metadata_", "notice_")


@dataclass(eq=False, repr=False)
class CalibratedModel(LabelsFromProbabilitiesMixin, BaseEstimator):
    """Give any classifier or pipeline probabilities that hold at the training prevalence.

    ``fit`` refits the whole of ``estimator`` in ``cv`` grouped folds, learns a logistic regression
    from the out-of-fold scores to the labels, and then fits ``estimator`` on every row. Images that
    come without groups get inferred ones.

    A label is not simply the most probable class, which would seldom be a rare one. It comes from
    a threshold, or with more classes from a weight for each.

    Parameters
    ----------
    estimator : classifier
        The unfitted classifier or pipeline.
    cv : int
        The number of folds whose scores the calibration learns from.
    random_state : int
        The seed of those folds.
    sensitivity : float, optional
        Set the threshold so that this share of the class to find is found. By default the labels
        are those of ``estimator``.
    positive : class, optional
        Of two classes, the one to find, unless they have the usual names of a `Question`.

    Attributes
    ----------
    estimator_ : the estimator, fitted on every row
    calibration_ : ndarray
        The slope, which all classes share, then their offsets.
    class_weights_ : ndarray
        A row's label is the class whose probability, times its weight, is highest.
    threshold_ : float or None
        For two classes, the same rule as the least probability at which a row is ``positive_``.
    class_frequencies_ : ndarray
        How frequent the classes must be for the probabilities to hold: as in the training rows.
    novelty_, ranges_ : NoveltyCheck and RangeCheck, or None
        What tells new images, and new values in a table, that are unlike those of training.
    beats_chance_ : bool or None
        Whether it clearly did in the cross-validation of `train`.
    notice_ : str, optional
        What every output must say of the model, as the shipped one has.
    question_, window_, site_, metadata_
        In a model from `train`: its `Question`; the window and the column of sites that its data
        were read with; and its settings and cross-validated figures, as `load_metadata` gives them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from featurekit.classifiers import KernelSVM
    >>> X, y = load_iris(return_X_y=True)
    >>> CalibratedModel(KernelSVM("linear")).fit(X, y).predict_proba(X[:2]).shape
    (2, 3)
    """

    __metadata_request__fit: ClassVar = {"groups": True, "rows": True}
    __metadata_request__predict_proba: ClassVar = {"rows": True}

    estimator: Any
    _: KW_ONLY
    cv: int = 5
    random_state: int = 0
    sensitivity: float | None = None
    positive: Any = None

    def fit(self, X: Any, y: Any, groups: Any = None, rows: pd.DataFrame | None = None) -> Self:
        """Calibrate on out-of-fold scores, and then fit on every row.

        Parameters
        ----------
        X : images, array or DataFrame
            What ``estimator`` takes.
        y : array of shape (n,)
            The labels.
        groups : array of shape (n,), optional
            Each row's patient. No fold divides one.
        rows : DataFrame, optional
            Any columns that steps request, such as the site.

        Returns
        -------
        CalibratedModel
            This model, fitted.
        """
        cases = with_groups(as_labelled(X, y, groups), None)
        if cases.label_trained:
            raise ValueError("label-trained features cannot be split anew: fit on the images")
        y, groups = cases.labels, cases.groups
        check_sensitivity(self.sensitivity, self._question(np.unique(y)), np.unique(y))
        facts = cases.facts() if rows is None else rows.assign(group=groups)
        scores = np.empty((len(y), len(np.unique(y))))
        splitter = StratifiedGroupSplit(self.cv, random_state=self.random_state)
        for train, test in splitter.split(y, y, groups):
            model = fit(self.estimator, cases.subset(train).X, y[train], facts.iloc[train])
            scored = score(model, cases.subset(test).X, facts.iloc[test])
            scores[test] = self._scores(scored, model.classes_)
        return self.calibrate(fit(self.estimator, cases.X, y, facts), scores, y, cases)

    def calibrate(self, fitted: Any, scores: np.ndarray, y: np.ndarray, cases: Cases) -> Self:
        """Calibrate an estimator that has been fitted and cross-validated already.

        `train` calls this in place of `fit`, so that the folds are run only once.

        Parameters
        ----------
        fitted : classifier
            ``estimator``, fitted on ``cases``.
        scores : ndarray of shape (n, classes)
            Its out-of-fold scores.
        y : ndarray of shape (n,)
            The label of each row of ``scores``.
        cases : Cases
            The training data, from which the checks of new data learn.

        Returns
        -------
        CalibratedModel
            This model, fitted.
        """
        for name in _SET_BY_TRAIN:  # They told of another fit.
            self.__dict__.pop(name, None)
        self.evaluation_ = None
        self.beats_chance_: bool | None = None
        self.estimator_, self.classes_ = fitted, fitted.classes_
        self.class_frequencies_ = (y[:, None] == self.classes_).mean(axis=0)
        self.calibration_ = fit_calibration(scores, y)
        cuts = np.zeros(len(self.classes_))
        if self.sensitivity is not None:
            column = self.classes_.tolist().index(self.positive_)
            is_ill = y == self.positive_
            cuts[column] = margin_for_sensitivity(scores, is_ill, column, self.sensitivity)
        slope, offsets = self.calibration_[0], self.calibration_[1:]
        self.class_weights_ = softmax(-slope * cuts - offsets)
        self.novelty_ = None if cases.images is None else NoveltyCheck().fit(cases.images)
        self.ranges_ = RangeCheck().fit(cases.frame()) if cases.has_named_columns else None
        return self

    @property
    def positive_(self) -> Any:
        """Of two classes, the one that ``threshold_`` is for: that to find, or else the second."""
        is_first = str(self.classes_[0]) == question_of(self, "row").positive
        return self.classes_[0 if is_first else 1]

    @property
    def threshold_(self) -> float | None:
        if len(self.classes_) > 2:
            return None
        return float(self.class_weights_[self.classes_ != self.positive_][0])

    def describe(self, unit: str = "row", *, promise: bool = True) -> str:
        """Say in plain sentences how a label is chosen, and where the probabilities hold.

        Parameters
        ----------
        unit : str
            The word for a row, such as ``"lesion"``.
        promise : bool
            Whether to name the sensitivity that the threshold was set for.

        Returns
        -------
        str
            One or two sentences.
        """
        if self.threshold_ is None:
            pairs = zip(self.classes_, self.class_weights_, strict=True)
            weights = ", ".join(f"{weight:.2f} for {in_a_sentence(name)}" for name, weight in pairs)
            rule = (
                f"A {unit} gets the class whose probability is highest under the weights {weights}"
            )
        else:
            rule = (
                f"A {unit} is called {in_a_sentence(self.positive_)} from a probability of "
                f"{self.threshold_:.3g}"
            )
        # An older model of the user's own does not record which class its sensitivity was for.
        if promise and self.sensitivity is not None and self._question(self.classes_).positive:
            rule += (
                f", which was set for a sensitivity of {100 * self.sensitivity:g}% by "
                "cross-validation of the training data"
            )
        if not hasattr(self, "class_frequencies_"):
            return f"{rule}."
        pairs = zip(self.classes_, self.class_frequencies_, strict=True)
        shares = ", ".join(f"{share:.0%} for {in_a_sentence(name)}" for name, share in pairs)
        return f"{rule}. The probabilities hold at these class frequencies: {shares}."

    def _question(self, classes: np.ndarray) -> Question:
        named = None if self.positive is None else str(self.positive)
        check_choice("positive", named, (None, *map(str, classes)))
        return Question.settle("row", classes, named)

    @property
    def evaluation_(self) -> Any:
        """The `Evaluation` that `train` made of this very object. A copy or a file has None."""
        return _EVALUATIONS.get(self)

    @evaluation_.setter
    def evaluation_(self, evaluation: Any) -> None:
        _EVALUATIONS[self] = evaluation

    def predict_proba(self, X: Any, rows: pd.DataFrame | None = None) -> np.ndarray:
        """Return each row's probability of each class.

        Parameters
        ----------
        X : images, array or DataFrame
            What ``estimator`` takes.
        rows : DataFrame, optional
            Any columns that steps request, as in `fit`.

        Returns
        -------
        ndarray of shape (n, classes)
            The probabilities, in the order of ``classes_``.
        """
        check_is_fitted(self)
        scores = self._scores(score(self.estimator_, X, rows), self.classes_)
        return calibrated(scores, self.calibration_)

    def labels_for(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn probabilities into labels, by ``class_weights_``.

        Parameters
        ----------
        probabilities : ndarray of shape (n, classes)
            As from `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            Each row's class. In a tie it is the first of ``classes_``.
        """
        weighted = probabilities * self.class_weights_
        is_highest = weighted >= weighted.max(axis=1, keepdims=True) * (1 - 1e-14)
        return self.classes_[is_highest.argmax(axis=1)]

    def _scores(self, scored: Scored, classes: np.ndarray) -> np.ndarray:
        """What is calibrated. A model of format 1 has no frequencies, and took plain scores."""
        is_format_1 = hasattr(self, "calibration_") and not hasattr(self, "class_frequencies_")
        if self.sensitivity is not None or is_format_1:
            return scored.scores
        return ranked_scores(scored.scores, scored.labels, classes.tolist())


def question_of(model: Any, unit: str) -> Question:
    """The question of any fitted classifier. One that is not from `train` is asked of ``unit``s."""
    if hasattr(model, "question_"):
        return model.question_
    is_named = isinstance(model, CalibratedModel) and model.positive is not None
    return Question.settle(unit, model.classes_, str(model.positive) if is_named else None)
