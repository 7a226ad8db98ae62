"""Keep the columns with the best entropy scores."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from featurekit._core.risk_sets import is_outcome
from featurekit._core.splits import make_splits
from featurekit.selection._scores import fuzzy_gain, shannon_gain


def best_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Mask the ``k`` highest scores. Of equal scores, the earlier column wins."""
    keep = np.zeros(len(scores), bool)
    keep[np.argsort(-scores, kind="stable")[:k]] = True
    return keep


def above_mean(scores: np.ndarray, rounds: int = 1) -> np.ndarray:
    """Mask the scores above their mean, ``rounds`` times over. Equal scores all stay."""
    keep = np.ones(len(scores), bool)
    for _ in range(rounds):
        better = keep & (scores > scores[keep].mean())
        if better.any():
            keep = better
    return keep


@dataclass(eq=False, repr=False)
class _EntropySelector(SelectorMixin, BaseEstimator):
    __metadata_request__fit: ClassVar = {"groups": True}

    k: int = 500
    _: KW_ONLY
    rule: str = "k"
    n_bins: int = 8
    estimator: BaseEstimator | None = None
    max_error: float = 0.1
    max_rounds: int = 5
    cv: Any = 3

    @abstractmethod
    def _score(self, X: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Score the columns, and choose those to keep.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The class of each row, or a time to event from `featurekit.survival.make_outcome`.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. Only the inner folds of ``rule="loop"`` use it.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.rule not in ("k", "mean", "loop"):
            raise ValueError(f"Unknown rule {self.rule!r}: use 'k', 'mean' or 'loop'.")
        check_scalar(self.k, "k", Integral, min_val=1)
        check_scalar(self.max_rounds, "max_rounds", Integral, min_val=1)
        table, labels = validate_data(self, X, y)
        self.scores_ = self._score(table, labels)
        if not is_outcome(labels):
            members = (labels == np.unique(labels)[:, None]).astype(np.float32)
            self.class_means_ = members @ table / members.sum(axis=1, keepdims=True)
        elif self.rule == "loop":
            raise ValueError("The rule 'loop' needs classes: use 'k' or 'mean'.")
        if self.rule == "k":
            self.support_ = best_k(self.scores_, self.k)
        elif self.rule == "mean":
            self.support_ = above_mean(self.scores_)
        else:
            self.errors_ = self._round_errors(table, labels, groups)
            self.support_ = above_mean(self.scores_, int(self.errors_.argmin()) + 1)
        return self

    def _round_errors(self, X: np.ndarray, y: np.ndarray, groups: ArrayLike | None) -> np.ndarray:
        """The inner-CV balanced error of each round, up to the first that is low enough."""
        estimator = self.estimator
        if estimator is None:
            svm = SVC(kernel="poly", degree=2, coef0=1, gamma="auto", class_weight="balanced")
            estimator = make_pipeline(StandardScaler(), svm)
        splits = make_splits(self.cv, X, y, groups)
        # Scores from all rows would have seen the rows that measure the error.
        fold_scores = [self._score(X[train], y[train]) for train, _ in splits]
        truth = np.concatenate([y[test] for _, test in splits])
        errors = []
        for rounds in range(1, self.max_rounds + 1):
            predicted = []
            for (train, test), scores in zip(splits, fold_scores, strict=True):
                kept = X[:, above_mean(scores, rounds)]
                predicted.append(clone(estimator).fit(kept[train], y[train]).predict(kept[test]))
            errors.append(1 - balanced_accuracy_score(truth, np.concatenate(predicted)))
            if errors[-1] < self.max_error:
                break
        return np.array(errors)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class ShannonEntropySelector(_EntropySelector):
    """Keep the columns that say most about the class, by their :func:`shannon_gain`.

    Parameters
    ----------
    k : int
        How many columns ``rule="k"`` keeps. A narrower table is kept whole.
    rule : {"k", "mean", "loop"}
        ``"k"`` keeps the best ``k`` columns. ``"mean"`` keeps those that score above the mean.
        ``"loop"`` repeats the mean rule until a classifier's error is under ``max_error``. If no
        round gets there, it keeps the best round.
    n_bins : int
        The number of quantile bins that each column is cut into.
    estimator : classifier, optional
        The loop's classifier. The default is a class-weighted quadratic SVM.
    max_error : float
        The balanced error that ends the loop.
    max_rounds : int
        The most rounds of the loop.
    cv : int or splitter
        The inner folds that measure the loop's error. An integer keeps groups whole if ``fit`` is
        given ``groups``.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Each column's score, in bits.
    class_means_ : ndarray of shape (n_classes, n_features)
        Each column's mean in each class, with the classes sorted. A time to event has none.
    support_ : ndarray of bool
        Which columns are kept, as ``get_support()`` returns.
    errors_ : ndarray of shape (n_rounds,)
        With ``rule="loop"``, the inner error of each round.

    Examples
    --------
    >>> X, y = [[5, 1], [5, 2], [5, 3], [5, 4]], ["a", "a", "b", "b"]
    >>> ShannonEntropySelector(k=1).fit(X, y).get_support().tolist()
    [False, True]
    """

    def _score(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return shannon_gain(X, y, n_bins=self.n_bins)


@dataclass(kw_only=True, eq=False, repr=False)
class FuzzyEntropySelector(_EntropySelector):
    """Keep the columns that say most about the class, by their :func:`fuzzy_gain`.

    The attributes are those of :class:`ShannonEntropySelector`.

    Parameters
    ----------
    k, rule
        Which columns to keep, as for :class:`ShannonEntropySelector`.
    n_bins : int
        The number of overlapping bins for each column.
    estimator, max_error, max_rounds, cv
        The settings of ``rule="loop"``, as for :class:`ShannonEntropySelector`.
    method : {"membership", "similarity"}
        How a column is scored. See :func:`fuzzy_gain`.

    Examples
    --------
    >>> X, y = [[5, 1], [5, 2], [5, 3], [5, 4]], ["a", "a", "b", "b"]
    >>> FuzzyEntropySelector(rule="mean").fit_transform(X, y).tolist()
    [[1], [2], [3], [4]]
    """

    method: str = "membership"

    def _score(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return fuzzy_gain(X, y, n_bins=self.n_bins, method=self.method)
