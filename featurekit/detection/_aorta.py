"""Drawing a wide aorta into a scan, so that the detector learns that it is no mass.

The lung finder can take in an aorta that bulges far into the left lung. Few scans have one.
"""

from dataclasses import replace

import numpy as np

from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest
from featurekit.detection._lungs import LEFT

_RADIUS_MM = (14, 28)
# Below the top of the lung: where the aorta turns into the mediastinum, and where it ends.
_ARCH_MM, _TOP_MM = 85, 20


def with_aorta(
    scan: Volume, chest: Chest, taken: np.ndarray, rng: np.random.Generator
) -> tuple[Volume, np.ndarray]:
    """A copy of ``scan`` with a tube of blood beside the spine, and the balls that make it up.

    Balls are (x, y, z, radius). If it would touch one of those in ``taken``, nothing is drawn.
    """
    lung = chest.coarse.to_patient(np.argwhere(chest.sides == LEFT)[::5])
    if not len(lung):
        return scan, np.empty((0, 4))
    radius = rng.uniform(*_RADIUS_MM)
    heights = scan.to_patient(np.arange(len(scan.array))[:, None] * [1, 0, 0])[:, 2]
    heights = heights[heights < lung[:, 2].max() - _TOP_MM]
    centres = _course(lung, heights, radius, rng)
    if (np.linalg.norm(centres[:, None] - taken[:, :3], axis=2) < radius + taken[:, 3]).any():
        return scan, np.empty((0, 4))

    array, blood = scan.array.astype(np.float32), rng.uniform(20, 60)
    rows, columns = np.ogrid[: array.shape[1], : array.shape[2]]
    for plane, (_, row, column) in zip(array, scan.to_index(centres), strict=False):
        squares = ((rows - row) * scan.spacing[1]) ** 2 + (
            (columns - column) * scan.spacing[2]
        ) ** 2
        is_near = (squares < (radius + 1) ** 2) & (plane < 150)
        shares = np.clip((radius - np.sqrt(squares[is_near])) / 2 + 0.5, 0, 1)
        plane[is_near] += shares * (rng.normal(blood, 15, len(shares)) - plane[is_near])
    return replace(scan, array=array), np.column_stack([centres, np.full(len(centres), radius)])


def _course(
    lung: np.ndarray, heights: np.ndarray, radius: float, rng: np.random.Generator
) -> np.ndarray:
    """The tube's centre at each height, along the inner wall of the lung with these points."""
    y = np.percentile(lung[:, 1], 99) - rng.uniform(30, 65)
    beside = lung[np.argsort(np.abs(lung[:, 1] - y))[: len(lung) // 20 + 1]]
    x = np.percentile(beside[:, 0], 3) + radius * rng.uniform(0.1, 0.9)
    phases = heights[:, None] / rng.uniform(35, 70) + rng.uniform(0, 2 * np.pi, 2)
    bends = np.sin(phases) * rng.uniform(0, 14, 2)
    above = np.maximum(heights - (lung[:, 2].max() - _ARCH_MM), 0)
    arch = (above**2 / 55)[:, None] * (-0.6, -1)
    return np.column_stack([np.array([x, y]) + bends + arch, heights])
