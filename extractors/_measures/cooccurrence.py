"""IBSI's grey-level co-occurrence features in three dimensions. scikit-image has only two."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from featurekit.extractors._measures.intensity import entropy

# One of each opposite pair among a voxel's 26 neighbours.
_DIRECTIONS = [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]


def cooccurrence_features(levels: np.ndarray) -> dict[str, float]:
    """Each feature's mean over the directions that have a pair. Level 0 is outside the lesion.

    Where no two voxels touch, each is paired with itself, which reads as no texture.
    """
    inside = levels[levels > 0]
    pairs = list(_neighbours(levels)) or [(inside, inside)]
    each = [_features(first, second, inside.max()) for first, second in pairs]
    return {f"cm_{tag}_3D_avg": sum(one[tag] for one in each) / len(each) for tag in each[0]}


def _neighbours(levels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    padded = np.pad(levels, 1)
    flat, (_, rows, columns) = padded.ravel(), padded.shape
    where = np.flatnonzero(flat)
    for z, y, x in _DIRECTIONS:
        other = flat[where + (z * rows + y) * columns + x]
        if other.any():
            yield flat[where[other > 0]], other[other > 0]


def _features(first: np.ndarray, second: np.ndarray, top: int) -> dict[str, float]:
    """The symmetric matrix is kept as its filled cells: row ``i``, column ``j`` and share ``p``."""
    base = top + 1
    cells, counts = np.unique([first * base + second, second * base + first], return_counts=True)
    (i, j), p = np.divmod(cells, base), counts / counts.sum()
    gap, mean = np.abs(i - j), p @ i
    mean_gap, variance, spread = p @ gap, p @ (i - mean) ** 2, i + j - 2 * mean
    joint, marginal = entropy(p), entropy(np.bincount(i, p))
    information = max(2 * marginal - joint, 0)
    varies = len(cells) > 1
    return {
        "joint_max": p.max(),
        "joint_avg": mean,
        "joint_var": variance,
        "joint_entr": joint,
        "diff_avg": mean_gap,
        "diff_var": p @ (gap - mean_gap) ** 2,
        "diff_entr": entropy(np.bincount(gap, p)),
        "sum_entr": entropy(np.bincount(i + j, p)),
        "energy": p @ p,
        "contrast": p @ gap**2,
        "inv_diff": p @ (1 / (1 + gap)),
        "inv_diff_norm": p @ (1 / (1 + gap / top)),
        "inv_diff_mom": p @ (1 / (1 + gap**2)),
        "inv_diff_mom_norm": p @ (1 / (1 + (gap / top) ** 2)),
        "inv_var": p[gap > 0] @ (1 / gap[gap > 0] ** 2),
        "corr": p @ ((i - mean) * (j - mean)) / variance if varies else 1,
        "auto_corr": p @ (i * j),
        "clust_tend": p @ spread**2,
        "clust_shade": p @ spread**3,
        "clust_prom": p @ spread**4,
        "info_corr1": -information / marginal if varies else 0,
        "info_corr2": np.sqrt(1 - np.exp(-2 * information)),
    }
