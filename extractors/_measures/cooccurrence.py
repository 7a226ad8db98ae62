"""IBSI's grey-level co-occurrence features in three dimensions. scikit-image has only two."""

import numpy as np

from featurekit.extractors._measures.matrices import Matrices, Neighbours, entropy, over_directions


def cooccurrence_features(neighbours: Neighbours) -> dict[str, float]:
    """Over the directions that have a pair.

    Where no two voxels touch, each is paired with itself, which reads as no texture.
    """
    own, others = neighbours.own, neighbours.ahead
    has_pairs = others.any(axis=1)
    others = others[has_pairs] if has_pairs.any() else own[None]
    # The matrices are symmetric, so the half with i ≥ j stands for the whole.
    half = Matrices.of(np.maximum(own, others), np.minimum(own, others), merge=True)
    top = int(own.max())
    levels, sums = np.arange(top + 1.0), np.arange(2 * top + 1.0)
    cells = np.where(half.i == half.j, half.p, half.p / 2)
    marginal = (half.shares(half.i, top + 1) + half.shares(half.j, top + 1)) / 2
    by_gap, by_sum = half.shares(half.i - half.j, top + 1), half.shares(half.i + half.j, len(sums))

    mean, mean_gap, contrast = marginal @ levels, by_gap @ levels, by_gap @ levels**2
    variance = np.vecdot(marginal, (levels - mean[:, None]) ** 2)
    spread = sums - 2 * mean[:, None]
    squares = by_sum * spread * spread
    tendency, covariance = squares.sum(axis=1), variance - contrast / 2
    joint, single = -half.mean(np.log2(cells)), entropy(marginal)
    information, varies = np.maximum(2 * single - joint, 0), single > 0
    features = {
        "joint_max": np.maximum.reduceat(cells, half.starts),
        "joint_avg": mean,
        "joint_var": variance,
        "joint_entr": joint,
        "diff_avg": mean_gap,
        "diff_var": np.vecdot(by_gap, (levels - mean_gap[:, None]) ** 2),
        "diff_entr": entropy(by_gap),
        "sum_avg": 2 * mean,
        "sum_var": tendency,
        "sum_entr": entropy(by_sum),
        "energy": half.mean(cells),
        "contrast": contrast,
        "dissimilarity": mean_gap,
        "inv_diff": by_gap @ (1 / (1 + levels)),
        "inv_diff_norm": by_gap @ (1 / (1 + levels / top)),
        "inv_diff_mom": by_gap @ (1 / (1 + levels**2)),
        "inv_diff_mom_norm": by_gap @ (1 / (1 + (levels / top) ** 2)),
        "inv_var": by_gap[:, 1:] @ (1 / levels[1:] ** 2),
        "corr": np.divide(covariance, variance, out=np.ones(len(mean)), where=varies),
        "auto_corr": covariance + mean**2,
        "clust_tend": tendency,
        "clust_shade": np.vecdot(squares, spread),
        "clust_prom": np.vecdot(squares, spread * spread),
        "info_corr1": np.divide(-information, single, out=np.zeros(len(mean)), where=varies),
        "info_corr2": np.sqrt(1 - np.exp(-2 * information)),
    }
    return over_directions("cm", features)
