"""Percentiles of small arrays, on which NumPy's own spend most of their time preparing."""

import functools

import numpy as np


def percentiles(values: np.ndarray, percents: tuple[float, ...]) -> np.ndarray:
    """Exactly ``np.percentile(values, percents, axis=-1)``, for finite float64 values.

    >>> percentiles(np.array([4.0, 1.0, 2.0]), (0, 75)).tolist()
    [1.0, 3.0]
    """
    before, after, shares = _neighbours(values.shape[-1], percents)
    ordered = np.sort(values)
    low, high = ordered[..., before], ordered[..., after]
    # Each is measured from its nearer neighbour, which rounds least.
    found = np.where(shares < 0.5, low + (high - low) * shares, high - (high - low) * (1 - shares))
    return found.transpose(-1, *range(found.ndim - 1))


def median(values: np.ndarray) -> float:
    """Exactly ``np.median(values)``, for finite float64 values."""
    ordered = np.sort(values, axis=None)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


@functools.cache
def _neighbours(count: int, percents: tuple[float, ...]) -> tuple[np.ndarray, ...]:
    """The ranks on either side of each percentile, and how far it lies from the first."""
    ranks = (count - 1) * np.divide(percents, 100)
    before = ranks.astype(int)
    return before, np.minimum(before + 1, count - 1), ranks - before
