"""How much each column of a table tells about the class, or about the time to an event."""

from collections.abc import Callable
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.utils import check_scalar, check_X_y
from sklearn.utils.multiclass import check_classification_targets

from featurekit._core.parallel import in_parallel
from featurekit._core.risk_sets import is_outcome
from featurekit.selection._hazard import hazard_gain

# A thread transposes a strip of this many values, then scores it in blocks that stay in cache.
_STRIP, _BLOCK = 2**20, 2**16


def shannon_gain(X: ArrayLike, y: ArrayLike, *, n_bins: int = 8) -> np.ndarray:
    """Score each column by how much it says about the class. A higher score is better.

    The column is cut into quantile bins, and equal values share a bin. The score is the entropy of
    the class, less its entropy once the bin is known. Rows are weighted so that the classes count
    equally.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The class of each row, or a time to event from `featurekit.survival.make_outcome`.
    n_bins : int
        The number of bins.

    Returns
    -------
    ndarray of shape (n_features,)
        The scores in bits, from 0 to log2(n_classes). For a time to event, a score is what the bin
        says about the hazard, in bits for each event.

    Examples
    --------
    >>> shannon_gain([[1, 5], [2, 5], [3, 5], [4, 5]], ["a", "a", "b", "b"]).tolist()
    [1.0, 0.0]
    """
    check_scalar(n_bins, "n_bins", Integral, min_val=2)
    if is_outcome(y):
        return hazard_gain(X, np.asarray(y), n_bins, overlapping=False)
    return _score_columns(partial(_hard_gain, n_bins=n_bins), X, y)


def fuzzy_gain(
    X: ArrayLike, y: ArrayLike, *, n_bins: int = 8, method: str = "membership"
) -> np.ndarray:
    """Score each column by fuzzy entropy. A higher score is better.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The class of each row. ``"membership"`` also takes a time to event, as :func:`shannon_gain`
        does.
    n_bins : int
        The number of bins for ``"membership"``.
    method : {"membership", "similarity"}
        ``"membership"`` is :func:`shannon_gain` with soft bins, which are overlapping triangles
        over the column's ranks. ``"similarity"`` is Luukka's method. It takes the De Luca–Termini
        entropy of each row's similarity to each class mean, and subtracts the mean entropy from 1.
        It favours columns that are nearly always 0, so it suits deep features badly.

    Returns
    -------
    ndarray of shape (n_features,)
        The scores, in bits.

    Examples
    --------
    >>> fuzzy_gain([[1, 5], [2, 5], [3, 5], [4, 5]], [0, 0, 1, 1], n_bins=2).round(2).tolist()
    [0.35, 0.0]
    """
    check_scalar(n_bins, "n_bins", Integral, min_val=2)
    if is_outcome(y):
        if method != "membership":
            raise ValueError(f"A time to event needs the method 'membership', not {method!r}.")
        return hazard_gain(X, np.asarray(y), n_bins, overlapping=True)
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
    codes = codes.astype(np.min_scalar_type(len(classes)))
    dtype = np.promote_types(table.dtype, np.float32)
    step = max(1, _BLOCK // len(table))
    width = max(_STRIP // len(table), 32)

    def score_strip(start: int) -> np.ndarray:
        strip = np.empty((min(width, table.shape[1] - start), len(table)), dtype)
        for row in range(0, len(table), 256):
            # Without the copy, the rows of a wide table evict each other from the cache.
            strip[:, row : row + 256] = table[row : row + 256, start : start + width].copy().T
        return np.concatenate(
            [score(strip[i : i + step], codes, sizes) for i in range(0, len(strip), step)]
        )

    scores = np.concatenate(list(in_parallel(score_strip, range(0, table.shape[1], width))))
    # Rounding error must not rank one of two equally good columns first.
    return np.maximum(scores.round(12), 0) + 0.0


def _sorted(columns: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each column. Return numbers that are equal where its values are, and their classes."""
    if columns.dtype != np.float32:
        order = columns.argsort(axis=1)
        return np.take_along_axis(columns, order, axis=1), codes.take(order)
    # A value and its class fit in one integer, and a plain sort is far faster than ``argsort``.
    bits = columns.view(np.int32)
    sign = bits >> 31
    keys = bits & (2**31 - 1)  # with their signs, integers in the floats' order
    keys ^= sign
    keys -= sign
    pairs = np.left_shift(keys, 32, dtype=np.int64)
    pairs |= codes
    pairs.sort(axis=1)
    return pairs >> 32, pairs.astype(codes.dtype)


def _rank(columns: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each column. Return twice each rank, from 0, and the class of the row that holds it.

    Equal values all get the mean of their ranks.
    """
    values, classes = _sorted(columns, codes)
    # The doubled rank rises by 2 from value to value. In a run of equal values it stays level,
    # and makes up for that in equal parts on entering the run and on leaving it.
    tied = np.zeros((len(columns), len(codes) + 1), bool)
    np.equal(values[:, 1:], values[:, :-1], out=tied[:, 1:-1])
    rises = np.multiply(~tied, 2, dtype=np.int32)
    rises[:, 0] = 0
    first, last = np.flatnonzero(np.diff(tied.ravel())).reshape(-1, 2).T
    rises.ravel()[first] += last - first
    rises.ravel()[last + 1] += last - first
    return rises[:, :-1].cumsum(axis=1, dtype=np.int32), classes


def _bin_bounds(ranks: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Where in each sorted column the bins from ``edges`` start, and last where they end."""
    edges = np.ceil([*edges, 2 * ranks.shape[1]]).astype(ranks.dtype)
    return np.array([row.searchsorted(edges) for row in ranks])


def _class_sums(bounds: np.ndarray, terms: list[np.ndarray], totals: np.ndarray) -> np.ndarray:
    """Sum each class's term in each bin, as (column, bin, class). The last has the rest."""
    length, filled = terms[0].shape[1], np.diff(bounds) > 0
    starts = (bounds[:, :-1] + length * np.arange(len(bounds))[:, None])[filled]
    dtype = np.int32 if length < 2**15 else np.int64
    sums = np.zeros((*filled.shape, len(terms)))
    sums[filled] = np.transpose([np.add.reduceat(t.ravel(), starts, dtype=dtype) for t in terms])
    return np.dstack([sums, totals - sums.sum(axis=2)])


def _information(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """H(class) − H(class | bin) in bits, from (column, bin, class) counts."""
    joint = counts / (sizes * len(sizes))
    given_bin = entr(joint).sum(axis=(1, 2)) - entr(joint.sum(axis=2)).sum(axis=1)
    return np.log2(len(sizes)) - given_bin / np.log(2)


def _hard_gain(
    columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_bins: int
) -> np.ndarray:
    ranks, classes = _rank(columns, codes)
    bounds = _bin_bounds(ranks, np.arange(n_bins) * 2 * len(codes) / n_bins - 1)
    members = [classes == c for c in range(len(sizes) - 1)]
    return _information(_class_sums(bounds, members, np.diff(bounds)), sizes)


def _soft_gain(
    columns: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_bins: int
) -> np.ndarray:
    ranks, classes = _rank(columns, codes)
    peaks = np.arange(n_bins) * 2 * (len(codes) - 1) / (n_bins - 1)
    bounds, members = _bin_bounds(ranks, peaks), [classes == c for c in range(len(sizes) - 1)]
    # A row lies between two peaks. It is counted at the lower, then shared with the upper.
    counts = _class_sums(bounds, members, np.diff(bounds))
    # The first n doubled ranks add up to n (n - 1), with or without ties.
    totals = _class_sums(bounds, [m * ranks for m in members], np.diff(bounds * (bounds - 1)))
    upper = np.clip((totals - counts * peaks[:, None]) / peaks[1], 0, counts)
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
