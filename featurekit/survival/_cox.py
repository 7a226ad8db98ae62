"""Cox's model of proportional hazards, with a ridge penalty."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from featurekit._core.checks import check_count
from featurekit._core.risk_sets import RiskSets, events_of, times_of
from featurekit._core.splits import Indices, StratifiedGroupSplit
from featurekit.survival._statistics import c_index

#: The penalties that are tried, strongest first, as multiples of the features' total variance.
PENALTIES = np.geomspace(10_000, 0.01, 13)
_PATIENCE = 2  # The search ends after this many penalties that are no better.


class RidgePath:
    """Fits to one matrix under one penalty after another, each starting from the last.

    A ridge penalty is the same along any axes. So the fits are made along the principal ones, which
    are no more than the rows, and along which the likelihood is nearly a sum of parabolas.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self._risk_sets = RiskSets(y)
        centred = X - X.mean(axis=0)
        self._axes = _principal_axes(centred)
        self._scores = centred @ self._axes.T
        self._curvatures = (self._scores**2).sum(axis=0) * self._risk_sets.events.mean()
        self._weights = np.zeros(len(self._axes))

    def coefficients(self, penalty: float, tolerance: float) -> np.ndarray:
        """Those that maximise the log partial likelihood, less ``penalty / 2`` × their squares."""
        steps = 1 / np.sqrt(self._curvatures + penalty)

        def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scaled * steps
            risks = self._scores @ weights
            expected = self._risk_sets.expected_events(np.exp(risks - risks.max()))
            loss = penalty / 2 * weights @ weights - self._risk_sets.log_likelihood(risks)
            gradient = penalty * weights - (self._risk_sets.events - expected) @ self._scores
            return loss, gradient * steps

        found = minimize(
            loss_and_gradient,
            self._weights / steps,
            jac=True,
            method="L-BFGS-B",
            options={"gtol": tolerance, "ftol": 0},
        )
        self._weights = found.x * steps
        return self._weights @ self._axes


def _principal_axes(centred: np.ndarray) -> np.ndarray:
    """One in each row, from the smaller of the two Gram matrices, which is faster than an SVD."""
    if centred.shape[1] <= len(centred):
        return np.linalg.eigh(centred.T @ centred).eigenvectors.T
    squares, vectors = np.linalg.eigh(centred @ centred.T)
    has_spread = squares >= 1e-12 * squares[-1]
    lengths = np.sqrt(np.maximum(squares[has_spread], 1e-300))
    return (vectors[:, has_spread] / lengths).T @ centred


@dataclass(frozen=True, repr=False)
class InnerFold:
    """The features of all rows, as steps that were fitted on the ``train`` rows alone give them."""

    X: np.ndarray
    train: np.ndarray


def inner_splits(y: np.ndarray, groups: Any, n_folds: int, seed: int) -> list[Indices]:
    """Folds of whole groups, with the events spread evenly."""
    groups = np.arange(len(y)) if groups is None else np.asarray(groups)
    n_with_event = len(set(groups[events_of(y)]))
    if n_with_event < 2:
        raise ValueError("to choose a penalty, two or more training patients must have the event")
    splitter = StratifiedGroupSplit(min(n_folds, n_with_event), None, 1, seed, every_class=False)
    return list(splitter.split(y, events_of(y), groups))


def choose_penalty(folds: Iterable[InnerFold], y: np.ndarray) -> float:
    """The penalty with the best cross-validated partial likelihood."""
    folds = list(folds)
    variance = np.mean([fold.X[fold.train].var(axis=0).sum() for fold in folds])
    penalties = PENALTIES * (variance or 1)
    likelihoods: list[float] = []
    for of_folds in zip(
        *(_held_out_likelihoods(fold, y, penalties) for fold in folds), strict=True
    ):
        likelihoods.append(sum(of_folds))
        if len(likelihoods) - np.argmax(likelihoods) > _PATIENCE:
            break
    return float(penalties[np.argmax(likelihoods)])


def _held_out_likelihoods(fold: InnerFold, y: np.ndarray, penalties: np.ndarray) -> Iterator[float]:
    """What the held-out rows add to the likelihood of all, since alone they may be too few."""
    path = RidgePath(fold.X[fold.train], y[fold.train])
    everyone, trained = RiskSets(y), RiskSets(y[fold.train])
    for penalty in penalties:
        risks = fold.X @ path.coefficients(penalty, tolerance=1e-3)
        yield everyone.log_likelihood(risks) - trained.log_likelihood(risks[fold.train])


@dataclass(eq=False, repr=False)
class CoxModel(BaseEstimator):
    """A Cox model with a ridge penalty, and Breslow's rule for tied times.

    The penalty treats all columns alike, so scale them first.

    Parameters
    ----------
    penalty : float, optional
        Half of it, times the sum of the squared coefficients, is taken off the log partial
        likelihood. By default it is chosen by cross-validation of the rows that ``fit`` is given.
    cv : int
        The folds of that cross-validation, which keep any ``groups`` whole.
    random_state : int
        Draws those folds.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The log hazard ratio for one unit of each feature.
    mean_, scale_ : ndarray of shape (n_features,)
        Each feature's mean and standard deviation in training.
    penalty_ : float
    times_, cumulative_hazard_ : ndarray
        The baseline hazard, which is that of a patient with the mean features.

    Examples
    --------
    >>> from featurekit.survival import make_outcome
    >>> X, y = [[4], [2], [3], [1]], make_outcome([5, 8, 13, 21], [1, 1, 1, 0])
    >>> round(CoxModel(penalty=1).fit(X, y).score(X, y), 2)
    0.83
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    penalty: float | None = None
    cv: int = 5
    random_state: int = 0

    def fit(self, X: ArrayLike, y: np.ndarray, groups: ArrayLike | None = None) -> Self:
        """Learn the coefficients and the baseline hazard.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            One row for each patient.
        y : ndarray
            From `make_outcome`.
        groups : array-like of shape (n,), optional
            Rows that the inner folds must keep together.

        Returns
        -------
        self
            This model, fitted.
        """
        table = validate_data(self, X, dtype=np.float64)
        check_consistent_length(table, y)
        check_count("cv", self.cv, 2)
        if not events_of(y).any() or not np.isfinite(times_of(y)).all():
            raise ValueError("y must hold at least one event, and a time for every row")
        if self.penalty is None:
            splits = inner_splits(y, groups, self.cv, self.random_state)
            self.penalty_ = choose_penalty((InnerFold(table, train) for train, _ in splits), y)
        elif self.penalty > 0:
            self.penalty_ = float(self.penalty)
        else:
            raise ValueError(f"penalty must be above 0, not {self.penalty!r}")

        self.mean_, self.scale_ = table.mean(axis=0), table.std(axis=0)
        self.coef_ = RidgePath(table, y).coefficients(self.penalty_, tolerance=1e-7)
        risk_sets = RiskSets(y)
        self.times_ = risk_sets.times
        relative_hazards = np.exp((table - self.mean_) @ self.coef_)
        self.cumulative_hazard_ = risk_sets.cumulative_hazard(relative_hazards)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's risk: the logarithm of its hazard, relative to that of the mean features.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            The features, as in `fit`.

        Returns
        -------
        ndarray of shape (n,)
            The risks. A higher one means an earlier event.
        """
        check_is_fitted(self)
        return (validate_data(self, X, dtype=np.float64, reset=False) - self.mean_) @ self.coef_

    def survival(self, risks: ArrayLike, time: float) -> np.ndarray:
        """The probability of being without the event after a time.

        Parameters
        ----------
        risks : array-like of shape (n,)
            From `predict`.
        time : float
            The time, in the unit of the training times.

        Returns
        -------
        ndarray of shape (n,)
            NaN if no training patient was followed for so long.
        """
        check_is_fitted(self)
        step = np.searchsorted(self.times_, time, side="right")
        hazard = np.r_[0, self.cumulative_hazard_][step] if time <= self.times_[-1] else np.nan
        return np.exp(-hazard * np.exp(np.minimum(risks, 500)))

    def score(self, X: ArrayLike, y: np.ndarray) -> float:
        """Harrell's C.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        float
            The concordance, where 0.5 is chance and 1 is a perfect ranking.
        """
        return c_index(y, self.predict(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
