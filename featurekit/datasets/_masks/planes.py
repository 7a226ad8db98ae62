"""How thick the planes are that a structure was drawn on. Their ``heights`` are sorted.

Only positions decide, so that a series and its copy in another format get one mask.
"""

import numpy as np

from featurekit.datasets._formats.geometry import Grid


def usual_gap(heights: np.ndarray) -> float:
    """The median distance from one plane to the next: of two, the smaller. One plane has none."""
    return float(np.quantile(np.diff(heights), 0.5, method="lower")) if heights[1:].size else np.inf


def lie_on_slices(heights: np.ndarray, grid: Grid) -> bool:
    """Whether each plane within the scan is one of its slices."""
    within = heights[np.abs(heights - heights.clip(*grid.heights[[0, -1]])) < grid.gap / 2]
    return bool((np.abs(within[:, None] - grid.heights).min(axis=1) < 0.15 * grid.gap).all())


def slabs(heights: np.ndarray, step: float, joined: np.ndarray) -> np.ndarray:
    """Where each plane starts and ends: halfway across a ``joined`` gap, or half a step away.

    >>> slabs(np.array([0, 2, 5, 20]), 2, np.array([True, True, False])).tolist()
    [[-1.0, 1.0], [1.0, 3.5], [3.5, 6.0], [19.0, 21.0]]
    """
    across = np.pad(np.where(joined, np.diff(heights), np.nan), 1, constant_values=np.nan)
    sides = np.column_stack([across[:-1], across[1:]])
    sides = np.where(np.isnan(sides), np.fmin(sides[:, ::-1], step), sides)
    return heights[:, None] + sides * [-0.5, 0.5]
