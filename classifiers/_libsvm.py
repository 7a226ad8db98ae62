"""The host's solver: libsvm on every core, fed from one Gram matrix."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC
from sklearn.utils import gen_batches

from featurekit._core.parallel import cores
from featurekit._core.progress import progress
from featurekit.classifiers._kernels import kernel_values
from featurekit.classifiers._problems import Problem, Solution

_CACHE_MB = 100  # libsvm's own copy of the rows that it used last
_BLOCK = 2**17  # kernel values computed at a time, so that temporaries stay in cache
# Each thread needs its pair's kernel in float64, which is 0.4 GB for this many rows. The JAX solver
# needs no copy, so past this it is worth its slower steps.
_MOST_ROWS = 7_000


def suits(budget: float, rows: np.ndarray, problems: Sequence[Problem]) -> bool:
    """Whether this is the better solver, even beside a GPU, which must first compile the other."""
    largest = max(len(problem.members) for problem in problems)
    return largest <= _MOST_ROWS and _threads_within(budget, rows, problems) > 0


def _threads_within(budget: float, rows: np.ndarray, problems: Sequence[Problem]) -> int:
    """How many problems fit in ``budget`` bytes beside the Gram matrix. It may be none."""
    values = max(len(problem.members) for problem in problems) ** 2
    each = 8 * values + min(4 * values, _CACHE_MB * 2**20)
    spare = budget - len(rows) ** 2 * rows.itemsize
    return int(np.clip(spare / each, 0, min(cores(), len(problems))))


def solve(
    rows: np.ndarray,
    bounds: np.ndarray,
    problems: Sequence[Problem],
    *,
    tol: float,
    max_iter: int,
    budget: float,
) -> list[Solution]:
    """Solve each problem, with each row's coefficient no larger than its bound."""
    n_threads = _threads_within(budget, rows, problems)
    if not n_threads:
        raise ValueError(
            f"solver='libsvm' cannot hold the kernels of {len(rows):,} rows in "
            f"memory_gb={budget / 1e9:g}: raise it, or use solver='auto'."
        )
    gram = _gram(rows)
    # Fresh memory costs as much as filling it, so the threads hand their buffers on.
    buffers: SimpleQueue[np.ndarray] = SimpleQueue()
    for _ in range(n_threads):
        buffers.put(np.empty(max(len(problem.members) for problem in problems) ** 2))

    def solve_one(problem: Problem) -> Solution:
        members = problem.members
        svc = SVC(kernel="precomputed", tol=tol, max_iter=max_iter, cache_size=_CACHE_MB)
        buffer = buffers.get()
        try:
            matrix = buffer[: len(members) ** 2].reshape(len(members), -1)
            _fill(matrix, gram, problem)
            # libsvm takes the lower label as positive, and scikit-learn then flips the signs.
            with config_context(assume_finite=True):
                svc.fit(matrix, -problem.signs, sample_weight=bounds[members])
        finally:
            buffers.put(buffer)
        coefficients = np.zeros(len(members))
        coefficients[svc.support_] = -svc.dual_coef_[0]
        return Solution(coefficients, -svc.intercept_[0], svc.n_iter_[0])

    with ThreadPoolExecutor(n_threads) as pool:
        solutions = pool.map(solve_one, problems)
        return list(progress(solutions, "Pairs of classes", total=len(problems), unit="SVM"))


def _gram(rows: np.ndarray) -> np.ndarray:
    """``rows @ rows.T``, multiplying the lower triangle only and mirroring it tile by tile."""
    gram = np.empty((len(rows), len(rows)), rows.dtype)
    for band in gen_batches(len(rows), 1024):
        np.matmul(rows[band], rows[band].T, out=gram[band, band])
        np.matmul(rows[band], rows[: band.start].T, out=gram[band, : band.start])
        for start in range(0, band.start, 256):
            gram[start : start + 256, band] = gram[band, start : start + 256].T
    return gram


def _fill(matrix: np.ndarray, gram: np.ndarray, problem: Problem) -> None:
    """Write the kernel values of the problem's rows into ``matrix``."""
    sides, norms = (problem.positive, problem.negative), gram.diagonal().copy()
    split = [problem.positive.stop - problem.positive.start]
    for down, half in zip(sides, np.vsplit(matrix, split), strict=True):
        for across, block in zip(sides, np.hsplit(half, split), strict=True):
            dots, left = gram[down, across], norms[down, None]
            for band in gen_batches(len(block), max(1, _BLOCK // block.shape[1])):
                block[band] = kernel_values(problem.kernel, dots[band], left[band], norms[across])
