"""Fit and apply one-against-one SVMs for several kernels at once."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, product
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import check_array, check_scalar, gen_batches
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from featurekit._core.devices import on_gpu
from featurekit.classifiers import _libsvm
from featurekit.classifiers._kernels import kernel_sums
from featurekit.classifiers._problems import Problem, Solution

FLOATS = (np.float64, np.float32, np.float16)
_MOST_ON_HOST = 10**8  # Kernel values that take NumPy about as long as a GPU takes to compile.


class Machines(NamedTuple):
    """Fitted SVMs that share their training rows. Coefficients are laid out as in libsvm."""

    kernels: tuple[str, ...]
    classes: np.ndarray  # (n_classes,)
    mean: np.ndarray  # (n_features,)
    scale: np.ndarray  # (n_features,) the deviation times the root of n_features
    vectors: np.ndarray  # (n_vectors, n_features) scaled, ordered by class
    counts: np.ndarray  # (n_classes,) vectors of each class
    dual: np.ndarray  # (n_kernels, n_classes - 1, n_vectors) against each other class
    intercept: np.ndarray  # (n_kernels, n_pairs)
    n_iter: np.ndarray  # (n_kernels, n_pairs)


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one weight for each row, or say what is wrong with those given."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = check_array(
        sample_weight, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}: give {n_rows}, one a row.")
    return weights.astype(float)


def fit_machines(
    X: np.ndarray,
    y: np.ndarray,
    kernels: tuple[str, ...],
    sample_weight: ArrayLike | None = None,
    *,
    C: float = 1.0,
    class_weight: Any = None,
    solver: str = "auto",
    tol: float = 1e-3,
    max_iter: int = 10_000_000,
    memory_gb: float = 4.0,
    standardise: bool = True,
) -> Machines:
    """Standardise ``X`` and solve every pair of classes under every kernel."""
    for name, value in {"C": C, "tol": tol, "memory_gb": memory_gb}.items():
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"{name}={value!r}: give a positive number.")
    check_scalar(max_iter, "max_iter", Integral, min_val=1)
    weights = check_weights(sample_weight, len(y))
    classes, codes, bounds = _weigh(y, weights, class_weight)

    dtype = np.promote_types(X.dtype, np.float32)
    mean, variance = _moments(X, weights)
    if standardise:
        is_constant = np.sqrt(variance) <= len(X) * np.finfo(float).eps * np.abs(mean)
        scale = np.sqrt(np.where(is_constant, 1, variance) * X.shape[1])
    else:
        scale = np.full_like(mean, np.sqrt(variance.sum()) or 1)
    order = np.argsort(codes, kind="stable")
    order = order[bounds[order] > 0]
    rows, codes = _scaled(X[order], mean, scale, dtype), codes[order]

    ranges = _ranges(np.bincount(codes))
    pairs = list(combinations(range(len(classes)), 2))
    problems = [Problem(kernel, ranges[a], ranges[b]) for kernel, (a, b) in product(kernels, pairs)]
    budget = memory_gb * 1e9
    solve = _choose_solver(solver, suits_libsvm=_libsvm.suits(budget, rows, problems))
    solutions = solve(rows, C * bounds[order], problems, tol=tol, max_iter=max_iter, budget=budget)

    dual = np.zeros((len(kernels), len(classes) - 1, len(rows)))
    for (k, (a, b)), solution in zip(product(range(len(kernels)), pairs), solutions, strict=True):
        split = ranges[a].stop - ranges[a].start
        dual[k, b - 1, ranges[a]], dual[k, a, ranges[b]] = np.split(solution.coefficients, [split])
    used = dual.any(axis=(0, 1))
    return Machines(
        kernels,
        classes,
        mean,
        scale,
        vectors=rows[used],
        counts=np.bincount(codes[used], minlength=len(classes)),
        dual=dual[..., used],
        intercept=np.reshape([solution.intercept for solution in solutions], (len(kernels), -1)),
        n_iter=np.reshape([solution.n_iter for solution in solutions], (len(kernels), -1)),
    )


def as_weights(machines: Machines) -> Machines:
    """Linear machines with one vector for each pair of classes, in place of training rows."""
    n_classes, ranges = len(machines.classes), _ranges(machines.counts)
    pairs, (dual,) = list(combinations(range(n_classes), 2)), machines.dual
    weights = [
        dual[b - 1, ranges[a]] @ machines.vectors[ranges[a]]
        + dual[a, ranges[b]] @ machines.vectors[ranges[b]]
        for a, b in pairs
    ]
    ones = np.array([[b - 1 == row for _, b in pairs] for row in range(n_classes - 1)], float)
    vectors = np.array(weights, machines.vectors.dtype)
    return machines._replace(
        vectors=vectors, counts=np.arange(n_classes)[::-1].copy(), dual=ones[None]
    )


def _weigh(y: np.ndarray, weights: np.ndarray, class_weight: Any) -> tuple[np.ndarray, ...]:
    """Return the classes, each row's class number, and its weight times its class's."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y holds one class, {classes.tolist()[0]!r}: give two or more.")
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
        totals = factors * np.bincount(codes, weights)
    if unweighted := classes[~(totals > 0)].tolist():
        raise ValueError(
            f"The weight of class {unweighted[0]!r} is zero or less: raise it, or drop its rows."
        )
    return classes, codes, weights * factors[codes]


def _choose_solver(solver: str, *, suits_libsvm: bool) -> Callable[..., list[Solution]]:
    if solver not in ("auto", "libsvm", "smo"):
        raise ValueError(f"Unknown solver {solver!r}: use 'auto', 'libsvm' or 'smo'.")
    if solver == "libsvm" or (solver == "auto" and suits_libsvm):
        return _libsvm.solve
    batched = on_gpu()
    from featurekit.classifiers import _smo

    return partial(_smo.solve, batched=batched)


def _moments(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and variance in float64, in bands that stay in cache."""
    bands = list(gen_batches(len(X), max(1, 2**17 // X.shape[1])))

    def average(values: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        sums = (np.einsum("i,ij->j", weights[band], values(X[band])) for band in bands)
        return sum(sums, np.zeros(X.shape[1])) / weights.sum()

    # Measured from one of the rows, a constant column has no variance at all.
    origin = X[weights.argmax()].astype(float)
    mean = origin + average(lambda rows: rows - origin)
    return mean, average(lambda rows: np.square(rows - mean))


def _scaled(X: np.ndarray, mean: np.ndarray, scale: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    rows = np.subtract(X, mean, out=np.empty(X.shape, dtype))
    rows /= scale
    return rows


def _ranges(counts: np.ndarray) -> list[slice]:
    return [slice(end - count, end) for count, end in zip(counts, counts.cumsum(), strict=True)]


def pair_margins(machines: Machines, X: np.ndarray) -> np.ndarray:
    """Return (n_kernels, n_rows, n_pairs) decision values, positive for a pair's first class.

    Kernel values are computed a tile at a time, so memory does not grow with rows × vectors.
    """
    sum_tile, height, width = kernel_sums, 512, 512
    if len(X) * len(machines.vectors) > _MOST_ON_HOST and on_gpu():
        from featurekit.classifiers import _smo

        sum_tile, height, width = _smo.kernel_sums, 2048, 8192
    kernels, n_classes = machines.kernels, len(machines.classes)
    sums = np.zeros((len(kernels), len(X), n_classes, n_classes - 1))
    for batch in gen_batches(len(X), height):
        rows = _scaled(X[batch], machines.mean, machines.scale, machines.vectors.dtype)
        for code, own in enumerate(_ranges(machines.counts)):
            for start in range(own.start, own.stop, width):
                tile = slice(start, min(start + width, own.stop))
                vectors, dual = machines.vectors[tile], machines.dual[..., tile]
                sums[:, batch, code] += sum_tile(kernels, rows, vectors, dual)
    first, second = np.triu_indices(n_classes, 1)
    return sums[..., first, second - 1] + sums[..., second, first] + machines.intercept[:, None]


def apply_machines(machines: Machines, X: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return labels (n_rows,) and scores (n_rows, n_classes) for each kernel, as ``SVC`` does."""
    n_classes = len(machines.classes)
    first, second = np.eye(n_classes)[np.array(np.triu_indices(n_classes, 1))]
    results = []
    for margins in pair_margins(machines, X):
        votes = (margins > 0) @ first + (margins <= 0) @ second
        total = margins @ (first - second)
        scores = total if n_classes == 2 else votes + total / (3 * (np.abs(total) + 1))
        results.append((machines.classes[votes.argmax(axis=1)], scores))
    return results
