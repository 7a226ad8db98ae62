"""Probabilities from decision scores, learnt only on groups that the scoring model never saw."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._cases.cases import as_labelled, with_groups
from featurekit._core.fitting import Fitter, MostProbableMixin, score
from featurekit._core.images import Images
from featurekit._core.probabilities import fit_slope, ranked_scores
from featurekit._core.splits import StratifiedGroupSplit
from featurekit.models._novelty import NoveltyCheck

# An evaluation holds patients' rows, so it is kept where no copy or file of a model gets it.
_EVALUATIONS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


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

    def fit(self, X: Any, y: Any, groups: Any = None, rows: pd.DataFrame | None = None) -> Self:
        """Calibrate on out-of-fold scores, and fit on everything.

        ``rows`` holds any columns that steps request, here and in ``predict_proba``.
        """
        cases = with_groups(as_labelled(X, y, groups), None)
        if cases.label_trained:
            raise ValueError("label-trained features cannot be split anew: fit on the images")
        y, groups = cases.labels, cases.groups
        facts = cases.facts() if rows is None else rows.assign(group=groups)
        scores = np.empty((len(y), len(np.unique(y))))
        splitter = StratifiedGroupSplit(self.cv, random_state=self.random_state)
        for train, test in splitter.split(y, y, groups):
            model = Fitter(y[train], facts.iloc[train]).fit(
                self.estimator, (cases.subset(train).X,)
            )
            scored = score(model, cases.subset(test).X, facts.iloc[test])
            scores[test] = ranked_scores(scored.scores, scored.labels, model.classes_)
        fitted = Fitter(y, facts).fit(self.estimator, (cases.X,))
        return self.calibrate(fitted, scores, y, cases.images)

    def calibrate(
        self, fitted: Any, scores: np.ndarray, y: np.ndarray, images: Images | None
    ) -> Self:
        """Take ``estimator`` as ``fitted`` on ``images``, with its out-of-fold scores for ``y``."""
        for name in ("question_", "window_", "site_", "metadata_"):  # They told of another fit.
            self.__dict__.pop(name, None)
        self.evaluation_ = None
        slope, self.class_frequencies_ = fit_slope(scores, y)
        self.calibration_ = np.r_[slope, np.zeros(scores.shape[1])]
        self.estimator_, self.classes_ = fitted, fitted.classes_
        self.novelty_ = None if images is None else NoveltyCheck().fit(images)
        return self

    @property
    def evaluation_(self) -> Any:
        """The `Evaluation` that `train` made of this very object. A copy or a file has None."""
        return _EVALUATIONS.get(self)

    @evaluation_.setter
    def evaluation_(self, evaluation: Any) -> None:
        _EVALUATIONS[self] = evaluation

    def predict_proba(self, X: Any, rows: pd.DataFrame | None = None) -> np.ndarray:
        """Return (n, classes) probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        labels, scores, _ = score(self.estimator_, X, rows)
        if hasattr(self, "class_frequencies_"):  # A model of format 1 keeps its probabilities.
            scores = ranked_scores(scores, labels, self.classes_)
        return softmax(self.calibration_[0] * scores + self.calibration_[1:], axis=1)
