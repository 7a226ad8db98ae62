"""Cross-validation that never puts one group in both the training and the test rows."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, check_cv

from featurekit._core.messages import warn
from featurekit._core.text import listing

Indices = tuple[np.ndarray, np.ndarray]


class TooFewGroups(ValueError):
    """There are not enough groups for the folds."""


@dataclass(eq=False, repr=False)
class StratifiedGroupSplit(BaseCrossValidator):
    """Stratified folds, or a hold-out, of whole groups. Use it as any scikit-learn splitter.

    Unlike ``StratifiedGroupKFold``, it puts every class in every fold, and its repeats differ.

    Parameters
    ----------
    n_splits : int
        The number of folds.
    test_size : float or None
        In place of folds, hold out about this share of each class.
    n_repeats : int
        How many times to draw the folds or the hold-out.
    random_state : int
    every_class : bool
        Refuse data with too few groups to put every class in every fold.

    Examples
    --------
    >>> y, patients = list("aaabbb"), [1, 1, 2, 3, 4, 4]
    >>> [test.tolist() for _, test in StratifiedGroupSplit(2).split(y, y, patients)]
    [[0, 1, 3], [2, 4, 5]]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    n_splits: int = 5
    test_size: float | None = None
    n_repeats: int = 1
    random_state: int = 0
    every_class: bool = True

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Count the splits.

        Parameters
        ----------
        X, y, groups : object
            Ignored.

        Returns
        -------
        int
            The number of splits, over all repeats.
        """
        return self.n_repeats * (self.n_splits if self.test_size is None else 1)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Indices]:
        """Split the rows, keeping each group whole.

        Parameters
        ----------
        X : object
            Ignored.
        y : array-like of shape (n_rows,)
            The class of each row.
        groups : array-like of shape (n_rows,)
            The patient of each row. Both ``y`` and ``groups`` are required.

        Yields
        ------
        train, test : ndarray of int
            The positions of a fold's training and test rows. All folds of one repeat come before
            those of the next.
        """
        if y is None or groups is None or len(y) != len(groups):
            raise ValueError("a grouped split needs y and groups, with one entry for each row")
        if self.test_size is None and self.n_splits < 2:
            raise ValueError(f"cross-validation needs at least 2 folds, not {self.n_splits}")
        if self.test_size is not None and not 0 < self.test_size < 1:
            raise ValueError(f"the test size must lie between 0 and 1, not {self.test_size}")
        shares = [self.test_size, 1 - self.test_size] if self.test_size else [1] * self.n_splits
        for repeat in range(self.n_repeats):
            rng = np.random.default_rng([self.random_state, repeat])
            folds = self._assign_folds(np.asarray(y), np.asarray(groups), np.array(shares), rng)
            yield from splits_of_folds(folds)[: 1 if self.test_size else None]

    def _assign_folds(
        self, y: np.ndarray, groups: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's fold. A group goes where its rarest class is furthest below its share."""
        classes, labels = np.unique(y, return_inverse=True)
        codes = pd.factorize(groups, use_na_sentinel=False)[0]
        counts = np.zeros((codes.max() + 1, len(classes)))
        np.add.at(counts, (codes, labels), 1)
        groups_per_class = (counts > 0).sum(axis=0)
        rarest = np.where(counts > 0, groups_per_class, np.inf).argmin(axis=1)

        # Groups that hold several classes can leave a fold without one, so there are a few tries.
        for _ in range(50 if groups_per_class.min() >= len(shares) else 1):
            roughly_by_size = -counts.sum(axis=1) * rng.lognormal(size=len(counts))
            filled = np.zeros((len(shares), len(classes)))
            fold_of = np.empty(len(counts), int)
            for group in np.lexsort((roughly_by_size, groups_per_class[rarest])):
                load = filled[:, rarest[group]] / shares
                fold_of[group] = np.lexsort((filled.sum(axis=1), load))[0]
                filled[fold_of[group]] += counts[group]
            if filled.all():
                return fold_of[codes]
        if not self.every_class and filled.any(axis=1).all():
            return fold_of[codes]
        found = listing(f"{name}: {n}" for name, n in zip(classes, groups_per_class, strict=True))
        raise TooFewGroups(
            f"too few groups to put every class in each of {len(shares)} folds. There are "
            f"{len(counts)} groups; by class, {found}. Add patients, or ask for fewer folds."
        )


def splits_of_folds(folds: np.ndarray) -> list[Indices]:
    """One split for each distinct value of ``folds``, in sorted order."""
    return [(np.flatnonzero(folds != v), np.flatnonzero(folds == v)) for v in np.unique(folds)]


def make_splits(cv: Any, X: Any, y: np.ndarray, groups: Any) -> list[Indices]:
    """List the splits of a ``cv`` argument, and refuse one that divides a group.

    An integer is stratified, and grouped if there are ``groups``.
    """
    if groups is not None and isinstance(cv, Integral):
        cv = StratifiedGroupSplit(int(cv), every_class=False)
    rows = np.arange(len(y))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        drawn = check_cv(cv, y, classifier=True).split(X, y, groups)
        splits = [(rows[train], rows[test]) for train, test in drawn if len(rows[test])]
    if not splits:
        raise ValueError("cv gives no split with test rows")
    ids = None if groups is None else pd.factorize(np.asarray(groups))[0]
    for fold, (train, test) in enumerate(splits):
        if ids is not None and (shared := np.intersect1d(ids[train], ids[test]).size):
            raise ValueError(
                f"Fold {fold} of cv has {shared} groups on both sides, which would leak: give an "
                "integer cv or a grouped splitter, such as StratifiedGroupSplit."
            )
        if missing := np.setdiff1d(y, y[train]).tolist():
            warn("fold_lacks_class", f"Fold {fold} has no training rows of {missing}.")
    return splits
