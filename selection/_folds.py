"""Turning a ``cv`` argument into explicit splits that respect groups."""

import logging
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, check_cv

logger = logging.getLogger("featurekit")


def make_splits(
    cv: Any, X: np.ndarray, y: np.ndarray, groups: ArrayLike | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """List (training rows, test rows). An integer is stratified, and grouped given groups."""
    if groups is not None and isinstance(cv, Integral):
        if (n_groups := len(np.unique(groups))) < int(cv):
            raise ValueError(f"{n_groups} groups are too few for cv={cv}: use fewer folds.")
        cv = StratifiedGroupKFold(cv)
    rows = np.arange(len(y))
    splits = [
        (rows[train], rows[test])
        for train, test in check_cv(cv, y, classifier=True).split(X, y, groups)
        if len(test)  # StratifiedGroupKFold can leave a fold empty
    ]
    for fold, (train, test) in enumerate(splits):
        if groups is not None:
            ids = np.asarray(groups)
            if shared := np.intersect1d(ids[train], ids[test]).size:
                raise ValueError(
                    f"Fold {fold} of cv has {shared} groups on both sides: give an integer cv "
                    "or a grouped splitter, or leave groups out."
                )
        if missing := np.setdiff1d(y, y[train]).tolist():
            logger.warning("Fold %d has no training rows of %s.", fold, missing)
    return splits
