"""How much each column of a table tells about the class."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from numbers import Integral

import joblib
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.utils import check_scalar, check_X_y
from sklearn.utils.multiclass import check_classification_targets

# A thread transposes a strip of this many values, then scores it in blocks that stay in cache.
_STRIP, _BLOCK = 2**20, 2**15


def shannon_gain(X: ArrayLike, y: ArrayLike, *, n_bins: int = 8) -> np.ndarray:
    """Score each column by the entropy of the class less its entropy given the column's bin.

    Each column of ``X`` (n_rows, n_columns) is cut into ``n_bins`` quantile bins, and equal
    values share a bin. Rows are weighted so that the classes in ``y`` count equally. Returns
    (n_columns,) bits, from 0 to log2(n_classes); higher is better.

    >>> shannon_gain([[1, 5], [2, 5], [3, 5], [4, 5]], ["a", "a", "b", "b"]).tolist()
    [1.0, 0.0]
    """
    check_scalar(n_bins, "n_bins", Integral, min_val=2)
    return _score_columns(partial(_hard_gain, n_bins=n_bins), X, y)


def fuzzy_gain(
    X: ArrayLike, y: ArrayLike, *, n_bins: int = 8, method: str = "membership"
) -> np.ndarray:
    """Score each column of ``X`` (n_rows, n_columns) by fuzzy entropy; higher is better.

    ``method="membership"`` is :func:`shannon_gain` with ``n_bins`` overlapping triangles over the
    column's ranks in place of hard bins. ``method="similarity"`` is Luukka's: one less the mean
    De Luca–Termini entropy of each row's similarity to each class mean. It favours nearly dead
    columns, so it suits deep features badly. Returns (n_columns,) bits.

    >>> fuzzy_gain([[1, 5], [2, 5], [3, 5], [4, 5]], [0, 0, 1, 1], n_bins=2).round(2).tolist()
    [0.35, 0.0]
    """
    check_scalar(n_bins, "n_bins", Integral, min_val=2)
    if method == "membership":
        return _score_columns(partial(_soft_gain, n_bins=n_bins), X, y)
    if method == "similarity":
        return _score_columns(_similarity, X, y)
    raise ValueError(f"Unknown method {method!r}: use 'membership' or 'similarity'.")


def _score_columns(score: Callable[..., np.ndarray], X: ArrayLike, y: ArrayLike) -> np.ndarray:
    """Call ``score(columns, codes, class_sizes)`` on blocks of columns, on every core."""
    table, labels = check_X_y(X, y, dtype=(np.float64, np.float32, np.float16))
    check_classification_targets(labels)
    classes, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise ValueError(f"y holds one class, {classes.tolist()[0]!r}: give two or more.")
    dtype = np.promote_types(table.dtype, np.float32)
    step = max(1, _BLOCK // len(table))
    width = max(_STRIP // len(table), 32)

    def score_strip(start: int) -> np.ndarray:
        strip = np.empty((min(width, table.shape[1] - start), len(table)), dtype)
        for row in range(0, len(table), 256):
            strip[:, row : row + 256] = table[row : row + 256, start : start + width].T
        return np.concatenate(
            [score(strip[i : i + step], codes, sizes) for i in range(0, len(strip), step)]
        )

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        scores = np.concatenate(list(pool.map(score_strip, range(0, table.shape[1], width))))
    # Rounding error must not rank one of two equally good columns first.
    return np.maximum(scores.round(12), 0) + 0.0


def _argsort(columns: np.ndarray) -> np.ndarray:
    """Order each column by a radix sort of its floats' bits, 16 at a time.

    This is exact, takes time in proportion to the rows, and beats ``argsort`` several times over.
    """
    width = 8 * columns.itemsize
    bits = columns.view(f"i{columns.itemsize}")
    sign = bits >> (width - 1)
    keys = ((bits & (2 ** (width - 1) - 1)) ^ sign) - sign  # integers in the floats' order
    low = [(keys >> shift).astype(np.uint16) for shift in range(0, width - 16, 16)]
    return np.lexsort([*filter(np.any, low), (keys >> (width - 16)).astype(np.int16)])


def _rank(columns: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each column. Return twice each rank, from 0, and the class of the row that holds it.

    Equal values all get the mean of their ranks.
    """
    order = _argsort(columns)
    classes = codes.take(order)
    offsets = np.arange(0, columns.size, len(codes))[:, None]
    order += offsets
    values = columns.take(order)
    is_new = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=is_new[:, 1:])
    starts = np.flatnonzero(is_new)
    lengths = np.diff(starts, append=values.size)
    ranks = np.repeat(2 * starts + lengths, lengths).reshape(values.shape)
    ranks -= 2 * offsets + 1
    return ranks, classes


def _cells(bins: np.ndarray, classes: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Flat indices into a table of (column, bin, class)."""
    cells = bins + np.arange(shape[0])[:, None] * shape[1]
    cells *= shape[2]
    cells += classes
    return cells.ravel()


def _information(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """H(class) − H(class | bin) in bits, from (column, bin, class) counts."""
    joint = counts / (sizes * len(sizes))
    given_bin = entr(joint).sum(axis=(1, 2)) - entr(joint.sum(axis=2)).sum(axis=1)
    return np.log2(len(sizes)) - given_bin / np.log(2)


def _hard_gain(
    columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_bins: int
) -> np.ndarray:
    ranks, classes = _rank(columns, codes)
    shape = len(columns), n_bins, len(sizes)
    cells = _cells((ranks + 1) * n_bins // (2 * len(codes)), classes, shape)
    return _information(np.bincount(cells, minlength=prod(shape)).reshape(shape), sizes)


def _soft_gain(
    columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_bins: int
) -> np.ndarray:
    ranks, classes = _rank(columns, codes)
    shape = len(columns), n_bins, len(sizes)
    # A row lies between two peaks. It is counted at the lower, then shared with the upper.
    span = 2 * (len(codes) - 1)
    ranks *= n_bins - 1
    cells = _cells(ranks // span, classes, shape)
    counts = np.bincount(cells, minlength=prod(shape)).reshape(shape)
    places = np.bincount(cells, ranks.ravel(), prod(shape)).reshape(shape) / span
    upper = places - counts * np.arange(n_bins)[:, None]
    return _information(counts - upper + np.roll(upper, 1, axis=1), sizes)


def _similarity(columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    span = np.ptp(columns, axis=1, keepdims=True)
    scaled = (columns - columns.min(axis=1, keepdims=True)) / np.where(span > 0, span, 1)
    tiny = np.finfo(scaled.dtype).tiny
    entropy = np.zeros(len(columns))
    for code in range(len(sizes)):
        far = np.abs(scaled - scaled.compress(codes == code, axis=1).mean(axis=1, keepdims=True))
        near = 1 - far
        entropy -= (far * np.log2(far + tiny) + near * np.log2(near + tiny)).mean(axis=1)
    return np.where(span[:, 0] > 0, 1 - entropy / len(sizes), 0)
