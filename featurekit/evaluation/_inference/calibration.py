"""Probabilities from decision scores, learnt only on groups that the scoring model never saw."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.fitting import MostProbableMixin, fit_grouped, score
from featurekit.evaluation._cases import Cases, as_cases, with_groups
from featurekit.evaluation._inference.novelty import NoveltyCheck
from featurekit.evaluation._plan import draw_splits
from featurekit.evaluation._result import Evaluation


def _calibration(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Fit ``softmax(slope × scores + offsets)``, and return the slope followed by the offsets.

    There is one slope, and it is never negative. Out-of-fold scores come from models that saw the
    other folds' labels, and a free regression can learn from that to turn wrong answers round.
    """
    truth = y[:, None] == np.unique(y)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(weights[0] * scores + weights[1:], axis=1)
        errors = np.exp(logs) - truth
        gradient = np.r_[(errors * scores).sum() + 0.1 * weights[0], errors.sum(axis=0)]
        return 0.05 * weights[0] ** 2 - logs[truth].sum(), gradient

    bounds = [(0, None), *[(None, None)] * truth.shape[1]]
    return minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x


def _probabilities(scores: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    return softmax(calibration[0] * scores + calibration[1:], axis=1)


@dataclass(eq=False, repr=False)
class CalibratedModel(MostProbableMixin, BaseEstimator):
    """Give any classifier or pipeline probabilities. Its label is its most probable class.

    ``fit`` refits the whole of ``estimator`` in ``cv`` grouped folds, learns a logistic regression
    from the out-of-fold scores to the labels, and then fits ``estimator`` on every row. Images that
    come without groups get inferred ones.

    Attributes
    ----------
    estimator_ : the estimator, fitted on every row
    calibration_ : ndarray
        The slope, which all classes share and which is never negative, then their offsets.
    novelty_ : NoveltyCheck or None
        For images, what tells a new slice that is unlike the training slices.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from featurekit.classifiers import KernelSVM
    >>> X, y = load_iris(return_X_y=True)
    >>> CalibratedModel(KernelSVM("linear")).fit(X, y).predict_proba(X[:2]).shape
    (2, 3)
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    estimator: Any
    _: KW_ONLY
    cv: int = 5
    random_state: int = 0

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Calibrate on out-of-fold scores, and fit on everything."""
        cases = with_groups(as_cases(X, y, groups), None)
        if cases.label_trained:
            raise ValueError("label-trained features cannot be split anew: fit on the images")
        y, groups = cases.labels, cases.groups
        scores = np.empty((len(y), len(np.unique(y))))
        for split in draw_splits(y, groups, self.cv, self.random_state):
            train = cases.subset(split.train)
            model = fit_grouped(self.estimator, train.X, train.labels, train.groups)
            scores[split.test] = score(model, cases.subset(split.test).X).scores
        return self._fit_all(cases, scores, y)

    def fit_from(self, evaluation: Evaluation) -> Self:
        """Like ``fit``, on the slices and scores of a grouped evaluation of ``estimator``."""
        if evaluation.data is None or evaluation.protocol.split != "grouped":
            raise ValueError("calibration needs a grouped evaluation of images")
        lines = evaluation.lines()
        scores = lines[[f"score_{name}" for name in evaluation.classes]].to_numpy()
        return self._fit_all(as_cases(evaluation.data), scores, lines["label"].to_numpy())

    def _fit_all(self, cases: Cases, scores: np.ndarray, truth: np.ndarray) -> Self:
        self.calibration_ = _calibration(scores, truth)
        self.estimator_ = fit_grouped(self.estimator, cases.X, cases.labels, cases.groups)
        self.classes_ = self.estimator_.classes_
        self.novelty_ = None if cases.images is None else NoveltyCheck().fit(cases.images)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (n, classes) probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        return _probabilities(score(self.estimator_, X).scores, self.calibration_)


def cross_calibrated(lines: pd.DataFrame, y: np.ndarray) -> list[pd.DataFrame]:
    """Calibrate each fold of one model's predictions on the other folds' out-of-fold scores.

    Returns nothing for a model that has probabilities, or where the other folds lack a class, as
    they do for a single hold-out.
    """
    classes = np.unique(y)
    columns = [f"score_{c}" for c in classes]
    if lines.filter(regex="^probability_").notna().any(axis=None):
        return []
    frames = []
    for (repeat, fold), own in lines.groupby(["repeat", "fold"]):
        others = lines[(lines["repeat"] == repeat) & (lines["fold"] != fold)]
        if len(np.unique(y[others.index])) < len(classes):
            return []
        calibration = _calibration(others[columns].to_numpy(), y[others.index])
        probabilities = _probabilities(own[columns].to_numpy(), calibration)
        own = own.assign(
            model="calibrated/" + own["model"],
            role="calibrated",
            predicted=classes[probabilities.argmax(1)],
        )
        own[columns] = probabilities
        own[[f"probability_{c}" for c in classes]] = probabilities
        frames.append(own)
    return frames
