"""Probabilities from decision scores, learnt only on groups that the scoring model never saw."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from featurekit.evaluation._cases import as_cases, images_in, take, with_groups
from featurekit.evaluation._inference.novelty import NoveltyCheck
from featurekit.evaluation._inner import fit_grouped
from featurekit.evaluation._models import score
from featurekit.evaluation._plan import grouped_folds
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
        slopes = np.r_[(errors * scores).sum() + 0.1 * weights[0], errors.sum(axis=0)]
        return 0.05 * weights[0] ** 2 - logs[truth].sum(), slopes

    bounds = [(0, None), *[(None, None)] * truth.shape[1]]
    return minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x


def _probabilities(scores: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    return softmax(calibration[0] * scores + calibration[1:], axis=1)


class CalibratedModel(ClassifierMixin, BaseEstimator):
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

    def __init__(self, estimator: Any, *, cv: int = 5, random_state: int = 0) -> None:
        self.estimator = estimator
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> CalibratedModel:
        """Calibrate on out-of-fold scores, and fit on everything."""
        cases = with_groups(as_cases(X, y, groups), None)
        if cases.label_trained:
            raise ValueError("label-trained features cannot be split anew: fit on the images")
        assert cases.groups is not None
        X, y, groups = cases.X, cases.y, cases.groups
        scores = np.empty((len(y), len(np.unique(y))))
        for split in grouped_folds(y, groups, self.cv, self.random_state):
            train = split.train
            model = fit_grouped(self.estimator, take(X, train), y[train], groups[train])
            scores[split.test] = score(model, take(X, split.test)).scores
        self.calibration_ = _calibration(scores, y)
        return self._fit_all(X, y, groups)

    def fit_from(self, evaluation: Evaluation) -> CalibratedModel:
        """Like ``fit``, on the slices and scores of a grouped evaluation of ``estimator``."""
        data, summary = evaluation.data, evaluation.summary
        if data is None or summary["split"] != "grouped":
            raise ValueError("calibration needs a grouped evaluation of images")
        lines = evaluation.predictions[evaluation.predictions["model"] == summary["headline"]]
        scores = lines[[f"score_{name}" for name in summary["classes"]]]
        self.calibration_ = _calibration(scores.to_numpy(), lines["label"].to_numpy())
        return self._fit_all(data.images, data.labels, data.groups)

    def _fit_all(self, X: Any, y: Any, groups: Any) -> CalibratedModel:
        self.estimator_ = fit_grouped(self.estimator, X, y, groups)
        self.classes_ = self.estimator_.classes_
        images = images_in(X)
        self.novelty_ = None if images is None else NoveltyCheck().fit(images)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (n, classes) probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        return _probabilities(score(self.estimator_, X).scores, self.calibration_)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]


def cross_calibrated(lines: pd.DataFrame, y: np.ndarray) -> pd.DataFrame | None:
    """Calibrate each fold of one model's predictions on the other folds' out-of-fold scores.

    Returns None where the other folds lack a class, as they do for a single hold-out.
    """
    classes = np.unique(y)
    columns = [f"score_{c}" for c in classes]
    frames = []
    for (repeat, fold), own in lines.groupby(["repeat", "fold"]):
        others = lines[(lines["repeat"] == repeat) & (lines["fold"] != fold)]
        if len(np.unique(y[others.index])) < len(classes):
            return None
        calibration = _calibration(others[columns].to_numpy(), y[others.index])
        probabilities = _probabilities(own[columns].to_numpy(), calibration)
        own = own.assign(
            model="calibrated/" + own["model"], predicted=classes[probabilities.argmax(1)]
        )
        own[columns] = probabilities
        own[[f"probability_{c}" for c in classes]] = probabilities
        frames.append(own)
    return pd.concat(frames)
