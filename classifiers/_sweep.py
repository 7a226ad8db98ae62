"""All five kernels from one Gram matrix a fold."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_X_y

from featurekit._core.progress import progress
from featurekit._core.splits import make_splits
from featurekit.classifiers._kernels import KERNELS, check_kernels
from featurekit.classifiers._machines import FLOATS, apply_machines, check_weights, fit_machines


def predict_kernels(
    X_train: ArrayLike,
    y_train: ArrayLike,
    X_test: ArrayLike,
    *,
    kernels: Iterable[str] = KERNELS,
    sample_weight: ArrayLike | None = None,
    **settings: Any,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Fit an SVM for each of several kernels, and apply them all to test rows.

    The kernels share one matrix of products between the rows, so it is computed only once.

    Parameters
    ----------
    X_train : array-like of shape (n_train, n_features)
        The training rows.
    y_train : array-like of shape (n_train,)
        Their classes.
    X_test : array-like of shape (n_test, n_features)
        The rows to predict.
    kernels : iterable of str
        The kernels, by their names in :class:`KernelSVM`. The default is all five.
    sample_weight : array-like of shape (n_train,), optional
        A weight of 2 counts a training row twice.
    **settings
        Other parameters of :class:`KernelSVM`, such as ``C`` and ``class_weight``.

    Returns
    -------
    dict of tuple
        For each kernel, the predicted classes and their scores. The scores have the shape (n_test,
        n_classes), in the order of ``np.unique(y_train)``. For two classes they are −d and d, where
        d is the decision function.

    Examples
    --------
    >>> labels, scores = predict_kernels([[0], [1], [8], [9]], list("aabb"), [[7]])["linear"]
    >>> labels.tolist(), scores.shape
    (['b'], (1, 2))
    """
    names = check_kernels(kernels)
    train, labels = check_X_y(X_train, y_train, dtype=FLOATS)
    test = check_array(X_test, dtype=FLOATS, input_name="X_test")
    if test.shape[1] != train.shape[1]:
        raise ValueError(
            f"X_test has {test.shape[1]} columns and X_train {train.shape[1]}: "
            "give both the same features."
        )
    machines = fit_machines(train, labels, names, sample_weight, **settings)
    return dict(zip(names, apply_machines(machines, test), strict=True))


def cross_val_predict_kernels(
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    cv: Any = 5,
    kernels: Iterable[str] = KERNELS,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    **settings: Any,
) -> dict[str, np.ndarray]:
    """Cross-validate an SVM for each of several kernels.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The class of each row.
    groups : array-like of shape (n_rows,), optional
        The patient of each row.
    cv : int, splitter or list of splits
        An integer gives that many stratified folds, which keep any ``groups`` whole. A splitter or
        a list must test each row exactly once.
    kernels : iterable of str
        The kernels, by their names in :class:`KernelSVM`. The default is all five.
    sample_weight : array-like of shape (n_rows,), optional
        A weight of 2 counts a training row twice.
    n_jobs : int, optional
        How many folds to run at once, through joblib. Use it to spread the folds over a Dask
        cluster. On one machine, a single fold already uses every core.
    **settings
        Other parameters of :class:`KernelSVM`, such as ``C`` and ``class_weight``.

    Returns
    -------
    dict of ndarray
        For each kernel, the class that was predicted for each row when that row was tested.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [10], [11], [12], [13]], list("aaaabbbb")
    >>> "".join(cross_val_predict_kernels(X, y, cv=2)["quadratic"])
    'aaaabbbb'
    """
    names = check_kernels(kernels)
    table, labels = check_X_y(X, y, dtype=FLOATS)
    weights = check_weights(sample_weight, len(labels))
    splits = make_splits(cv, table, labels, groups)
    tested = np.concatenate([test for _, test in splits])
    if not np.array_equal(np.sort(tested), np.arange(len(labels))):
        raise ValueError("cv must test each row exactly once: use an integer or a k-fold splitter.")
    jobs = (
        delayed(_predict_fold)(table, labels, weights, *split, kernels=names, **settings)
        for split in progress(splits, "SVM sweep", unit="fold")
    )
    folds = Parallel(n_jobs)(jobs)
    order = tested.argsort()
    return {name: np.concatenate([fold[name] for fold in folds])[order] for name in names}


def _predict_fold(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    **settings: Any,
) -> dict[str, np.ndarray]:
    results = predict_kernels(X[train], y[train], X[test], sample_weight=weights[train], **settings)
    return {name: labels for name, (labels, _) in results.items()}
