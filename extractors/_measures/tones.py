"""IBSI's neighbourhood grey-tone differences: how far voxels lie from their neighbours' mean."""

import numpy as np

from featurekit.extractors._measures.matrices import Neighbours

_COARSEST = 1e6  # IBSI's value where no voxel differs from its neighbours.


def tone_features(neighbours: Neighbours) -> dict[str, float]:
    """A voxel without neighbours does not count, unless all are so."""
    _, _, own, ahead, behind = neighbours
    count, total = (ahead > 0).sum(axis=0) + (behind > 0).sum(axis=0), (ahead + behind).sum(axis=0)
    gaps = np.zeros(len(own))
    if (counts := count > 0).any():
        own = own[counts]
        gaps = np.abs(own - total[counts] / count[counts])
    n, voxels = len(own), np.bincount(own)
    level = voxels.nonzero()[0]
    p, s = voxels[level] / n, np.bincount(own, gaps)[level]
    apart, both = np.abs(level - level[:, None]), p + p[:, None]
    squared, weighted, pairs = apart**2.0, p @ s, len(level) * (len(level) - 1)
    change = np.abs(level * p - (level * p)[:, None]).sum()
    return {
        "ngt_coarseness_3D": 1 / weighted if weighted else _COARSEST,
        "ngt_contrast_3D": p @ squared @ p / pairs * s.sum() / n if pairs else 0,
        "ngt_busyness_3D": weighted / change if change > 1e-9 else 0,
        "ngt_complexity_3D": 2 * (p * s) @ (apart / both).sum(axis=1) / n,
        "ngt_strength_3D": np.vdot(both, squared) / s.sum() if weighted else 0,
    }
