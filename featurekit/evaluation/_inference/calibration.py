"""Probabilities from decision scores, learnt only on groups that the scoring model never saw."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.fitting import MostProbableMixin, fit_grouped, score
from featurekit.evaluation._cases import Cases, as_cases, with_groups
from featurekit.evaluation._inference.novelty import NoveltyCheck
from featurekit.evaluation._plan import draw_splits
from featurekit.evaluation._result import Evaluation
from featurekit.evaluation._statistics.probabilities import fit_slope, ranked_scores, scores_of


@dataclass(eq=False, repr=False)
class CalibratedModel(MostProbableMixin, BaseEstimator):
    """Give any classifier or pipeline probabilities, in which its own answer is the most probable.

    ``fit`` refits the whole of ``estimator`` in ``cv`` grouped folds, learns a logistic regression
    from the out-of-fold scores to the labels, and then fits ``estimator`` on every row. Images that
    come without groups get inferred ones.

    Attributes
    ----------
    estimator_ : the estimator, fitted on every row
    calibration_ : ndarray
        The slope, which all classes share, then their offsets: zero, but in a model of format 1.
    class_frequencies_ : ndarray
        How frequent the classes must be for the probabilities to hold. For a class-weighted
        estimator, that is nearer to equal than in the training rows.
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
            scored = score(model, cases.subset(split.test).X)
            scores[split.test] = ranked_scores(scored.scores, scored.labels, model.classes_)
        return self._fit_all(cases, scores, y)

    def fit_from(self, evaluation: Evaluation, X: Any = None) -> Self:
        """Like ``fit``, on the rows and scores of a grouped evaluation of ``estimator``.

        ``X`` is what the estimator takes for those rows: by default, their images.
        """
        cases, lines = evaluation.cases, evaluation.lines()
        if (X is None and cases.images is None) or evaluation.protocol.split != "grouped":
            raise ValueError("calibration needs a grouped evaluation, of images or with its X")
        scores = scores_of(lines, np.unique(cases.labels).tolist())
        cases = replace(cases, X=cases.images if X is None else X)
        return self._fit_all(cases, scores, lines["label"].to_numpy())

    def _fit_all(self, cases: Cases, scores: np.ndarray, truth: np.ndarray) -> Self:
        slope, self.class_frequencies_ = fit_slope(scores, truth)
        self.calibration_ = np.r_[slope, np.zeros(scores.shape[1])]
        self.estimator_ = fit_grouped(self.estimator, cases.X, cases.labels, cases.groups)
        self.classes_ = self.estimator_.classes_
        self.novelty_ = None if cases.images is None else NoveltyCheck().fit(cases.images)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (n, classes) probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        labels, scores, _ = score(self.estimator_, X)
        if hasattr(self, "class_frequencies_"):  # A model of format 1 keeps its probabilities.
            scores = ranked_scores(scores, labels, self.classes_)
        return softmax(self.calibration_[0] * scores + self.calibration_[1:], axis=1)
