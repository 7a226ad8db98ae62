"""How much each column of a table tells about the class."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from numbers import Integral

import joblib
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.utils import check_scalar, check_X_y
from sklearn.utils.multiclass import check_classification_targets

# Values scored at a time by one thread: few enough for every temporary to stay in cache.
_BLOCK = 2**17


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
    width = max(step, 32)  # whole cache lines of each row, however long the columns are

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


def _sort(columns: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return stand-ins for each column's sorted values, and the classes in the same order."""
    if columns.dtype != np.float32:
        order = columns.argsort(axis=1)
        return np.take_along_axis(columns, order, axis=1), codes[order]
    # One sort of 64-bit keys, value above and class below, is much faster than an argsort.
    bits = (columns + np.float32(0)).view(np.int32)  # adding zero turns -0.0 into 0.0
    bits ^= (bits >> 31) & 0x7FFFFFFF  # now ordered as the floats are
    keys = bits.astype(np.int64)
    keys <<= 32
    keys |= codes
    keys.sort(axis=1)
    return keys >> 32, keys & 0xFFFFFFFF


def _doubled_ranks(values: np.ndarray) -> np.ndarray:
    """Twice the rank, from 0, of each sorted value. Equal values get the mean of their ranks."""
    position = np.arange(values.shape[1], dtype=np.int32)
    differs = values[:, 1:] != values[:, :-1]
    first, last = np.zeros((2, *values.shape), np.int32)
    np.multiply(differs, position[1:], out=first[:, 1:])
    np.multiply(differs[:, ::-1], position[1:], out=last[:, 1:])
    np.maximum.accumulate(first, axis=1, out=first)
    np.maximum.accumulate(last, axis=1, out=last)
    return first + (position[-1] - last[:, ::-1])


def _tally(
    bins: np.ndarray, codes: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None = None
) -> np.ndarray:
    """Count the rows of each (column, bin, class)."""
    cells = bins * shape[1] + codes + np.arange(len(bins))[:, None] * shape[0] * shape[1]
    flat = None if weights is None else weights.ravel()
    return np.bincount(cells.ravel(), flat, len(bins) * shape[0] * shape[1]).reshape(-1, *shape)


def _information(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """H(class) − H(class | bin) in bits, from (column, bin, class) counts."""
    joint = counts / (sizes * len(sizes))
    given_bin = entr(joint).sum(axis=(1, 2)) - entr(joint.sum(axis=2)).sum(axis=1)
    return np.log2(len(sizes)) - given_bin / np.log(2)


def _hard_gain(
    columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_bins: int
) -> np.ndarray:
    values, classes = _sort(columns, codes)
    bins = (_doubled_ranks(values) + 1) * np.int64(n_bins) // (2 * len(codes))
    return _information(_tally(bins, classes, (n_bins, len(sizes))), sizes)


def _soft_gain(
    columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_bins: int
) -> np.ndarray:
    values, classes = _sort(columns, codes)
    place = _doubled_ranks(values) * ((n_bins - 1) / (2 * len(codes) - 2))
    below = place.astype(np.int32)
    shape = n_bins, len(sizes)
    share = _tally(below, classes, shape, place - below)
    counts = _tally(below, classes, shape) - share
    counts[:, 1:] += share[:, :-1]
    return _information(np.maximum(counts, 0), sizes)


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
