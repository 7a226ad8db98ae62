"""Fit and apply one-against-one SVMs for several kernels at once."""

from collections.abc import Sequence
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import check_scalar, gen_batches
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ._kernels import kernel_values, squared_norms

FLOATS = (np.float64, np.float32, np.float16)


class Machines(NamedTuple):
    """Fitted SVMs that share their training rows. Coefficients are laid out as in libsvm."""

    classes: np.ndarray  # (n_classes,)
    mean: np.ndarray  # (n_features,)
    scale: np.ndarray  # (n_features,) the deviation times the root of n_features
    vectors: np.ndarray  # (n_vectors, n_features) scaled, ordered by class
    counts: np.ndarray  # (n_classes,) vectors of each class
    dual: np.ndarray  # (n_kernels, n_classes - 1, n_vectors) against each other class
    intercept: np.ndarray  # (n_kernels, n_pairs)


def fit_machines(
    X: np.ndarray,
    y: np.ndarray,
    kernels: Sequence[str],
    *,
    sample_weight: np.ndarray | None = None,
    C: float = 1.0,
    class_weight: Any = None,
    solver: str = "auto",
    tol: float = 1e-3,
) -> Machines:
    """Standardise ``X`` and solve every pair of classes under every kernel."""
    check_scalar(C, "C", Real, min_val=0, include_boundaries="neither")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y holds one class, {classes.tolist()[0]!r}: give two or more.")
    bounds = C * compute_class_weight(class_weight, classes=classes, y=y)[codes]
    if sample_weight is not None:
        bounds = bounds * sample_weight
    X = X.astype(np.promote_types(X.dtype, np.float32), copy=False)
    scaler = StandardScaler().fit(X, sample_weight=sample_weight)
    mean, scale = scaler.mean_, scaler.scale_ * np.sqrt(X.shape[1])
    order = np.argsort(codes, kind="stable")
    rows, codes, bounds = _scaled(X[order], mean, scale), codes[order], bounds[order]
    gram = rows @ rows.T
    norms = gram.diagonal().copy()
    dual = np.zeros((len(kernels), len(classes) - 1, len(rows)))
    intercept = np.zeros((len(kernels), len(classes) * (len(classes) - 1) // 2))
    sign = -1 if len(classes) == 2 else 1
    for k, kernel in enumerate(kernels):
        svc = SVC(kernel="precomputed", tol=tol)
        svc.fit(kernel_values(kernel, gram, norms, norms), codes, sample_weight=bounds)
        dual[k][:, svc.support_] = sign * svc.dual_coef_
        intercept[k] = sign * svc.intercept_
    used = dual.any(axis=(0, 1))
    counts = np.bincount(codes[used], minlength=len(classes))
    return Machines(classes, mean, scale, rows[used], counts, dual[..., used], intercept)


def _scaled(X: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return ((X - mean) / scale).astype(np.promote_types(X.dtype, np.float32))


def apply_machines(
    machines: Machines, X: np.ndarray, kernels: Sequence[str]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return labels (n_rows,) and scores (n_rows, n_classes) for each kernel."""
    n_classes = len(machines.classes)
    first, second = np.array(list(combinations(range(n_classes), 2))).T
    ends = machines.counts.cumsum()
    norms = squared_norms(machines.vectors)
    sums = np.empty((len(kernels), len(X), n_classes, n_classes - 1))
    for batch in gen_batches(len(X), 256):
        rows = _scaled(X[batch], machines.mean, machines.scale)
        dots = rows @ machines.vectors.T
        for k, kernel in enumerate(kernels):
            values = kernel_values(kernel, dots, squared_norms(rows), norms)
            for c, own in enumerate(map(slice, ends - machines.counts, ends)):
                sums[k, batch, c] = values[:, own] @ machines.dual[k, :, own].T
    margins = sums[..., first, second - 1] + sums[..., second, first] + machines.intercept[:, None]
    results = []
    for margin in margins:
        ahead, behind = np.eye(n_classes)[first], np.eye(n_classes)[second]
        votes = (margin > 0) @ ahead + (margin <= 0) @ behind
        total = margin @ (ahead - behind)
        scores = total if n_classes == 2 else votes + total / (3 * (np.abs(total) + 1))
        results.append((machines.classes[votes.argmax(axis=1)], scores))
    return results
