"""The marching-cubes mesh around a mask, measured without being built, and its convex hull.

The triangles in a cube of eight voxels depend only on which of them are in the mask. So it is
enough to know the triangles of each of the 256 kinds of cube.
"""

import functools

import numpy as np
from scipy.spatial import ConvexHull
from skimage.measure import marching_cubes

from featurekit.extractors._measures.matrices import Neighbours

_FACES = [0, 2, 8]  # Of the 13 directions, those along x, y and z.


@functools.cache
def _triangles() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The triangles of every kind of cube: its kind, its vector area, and that times a corner."""
    # The kinds stand in a row, and the cubes between them are passed over.
    row = (np.arange(256)[:, None] >> np.arange(8) & 1).reshape(512, 2, 2)
    vertices, faces, *_ = marching_cubes(row, 0.5, method="lorensen")
    corners = vertices[faces].astype(float)
    kind, place = np.divmod(corners[..., 0].mean(axis=1), 2)
    kind, corners = kind[place < 1].astype(int), corners[place < 1]
    corners[..., 0] -= 2 * kind[:, None]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    return kind, areas, np.vecdot(areas, corners[:, 0])


def area_and_volume(padded: np.ndarray, axes: np.ndarray) -> tuple[float, float]:
    """``padded`` is a uint8 mask with a border of zeros, and ``axes`` takes an index to mm."""
    kinds = padded[:, :, :-1] + 2 * padded[:, :, 1:]
    kinds = kinds[:, :-1] + 4 * kinds[:, 1:]
    kinds = kinds[:-1] + 16 * kinds[1:]
    cubes = ((kinds > 0) & (kinds < 255)).nonzero()
    kinds, (kind, areas, moments) = kinds[cubes], _triangles()
    counts = np.bincount(kinds, minlength=256)[kind]
    places = np.array([np.bincount(kinds, along, 256) for along in cubes]).T[kind]
    voxel = abs(np.linalg.det(axes))
    area = counts @ np.linalg.norm(areas @ np.linalg.inv(axes), axis=1)
    return voxel * area, voxel * abs(counts @ moments + np.vdot(places, areas)) / 3


def convex_hull(padded: np.ndarray, axes: np.ndarray) -> ConvexHull:
    """The mesh's vertices lie half-way between a voxel of the mask and one outside it."""
    where, _, _, ahead, behind = Neighbours.of(padded)
    corners = ~(ahead & behind).any(axis=0)  # A voxel between two others gives no corner.
    voxels = np.transpose(np.unravel_index(where[corners], padded.shape))
    side, voxel = (np.vstack([ahead[_FACES], behind[_FACES]])[:, corners] == 0).nonzero()
    halves = np.vstack([np.eye(3)[::-1], -np.eye(3)[::-1]]) / 2
    return ConvexHull((voxels[voxel] + halves[side]) @ axes.T)
