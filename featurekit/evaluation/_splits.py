"""Who is tested: stratified folds and hold-outs that keep each group on one side."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Split:
    """The training and test rows of one fold."""

    train: np.ndarray
    test: np.ndarray
    fold: int = 0
    repeat: int = 0


def grouped_folds(
    y: np.ndarray, groups: np.ndarray, n_folds: int, seed: int = 0, repeats: int = 1
) -> list[Split]:
    """Cut the rows into folds of whole groups, with every class in every fold.

    ``StratifiedGroupKFold`` promises neither, and deals groups in order of size, so that its
    repeats hardly differ.
    """
    if n_folds < 2:
        raise ValueError(f"cross-validation needs at least 2 folds, not {n_folds}")
    splits = []
    for repeat in range(repeats):
        folds = _deal(y, groups, np.ones(n_folds), np.random.default_rng([seed, repeat]))
        splits += splits_from_folds(folds, repeat)
    return splits


def grouped_holdouts(
    y: np.ndarray, groups: np.ndarray, test_size: float, seed: int = 0, repeats: int = 1
) -> list[Split]:
    """Hold out whole groups that make up about ``test_size`` of each class."""
    if not 0 < test_size < 1:
        raise ValueError(f"the test size must lie between 0 and 1, not {test_size}")
    shares = np.array([test_size, 1 - test_size])
    return [
        splits_from_folds(_deal(y, groups, shares, np.random.default_rng([seed, i])), i)[0]
        for i in range(repeats)
    ]


def splits_from_folds(folds: np.ndarray, repeat: int = 0) -> list[Split]:
    """One split for each distinct value of ``folds``, in sorted order."""
    return [
        Split(np.flatnonzero(folds != value), np.flatnonzero(folds == value), number, repeat)
        for number, value in enumerate(np.unique(folds))
    ]


def _deal(
    y: np.ndarray, groups: np.ndarray, shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Give each row a fold. A group goes where its rarest class is furthest below its share."""
    classes, labels = np.unique(y, return_inverse=True)
    codes = pd.factorize(groups)[0]
    counts = np.zeros((codes.max() + 1, len(classes)))
    np.add.at(counts, (codes, labels), 1)
    groups_per_class = (counts > 0).sum(axis=0)
    rarest = np.where(counts > 0, groups_per_class, np.inf).argmin(axis=1)

    # Groups that hold several classes can spoil a deal, so there are a few tries.
    for _ in range(50 if groups_per_class.min() >= len(shares) else 0):
        roughly_by_size = -counts.sum(axis=1) * rng.lognormal(size=len(counts))
        filled = np.zeros((len(shares), len(classes)))
        fold_of = np.empty(len(counts), int)
        for group in np.lexsort((roughly_by_size, groups_per_class[rarest])):
            load = filled[:, rarest[group]] / shares
            fold_of[group] = np.lexsort((filled.sum(axis=1), load))[0]
            filled[fold_of[group]] += counts[group]
        if filled.all():
            return fold_of[codes]
    found = ", ".join(f"{name}: {n}" for name, n in zip(classes, groups_per_class, strict=True))
    raise ValueError(
        f"too few groups to put every class in each of {len(shares)} folds. There are "
        f"{len(counts)} groups; by class, {found}. Add patients, or ask for fewer folds."
    )
