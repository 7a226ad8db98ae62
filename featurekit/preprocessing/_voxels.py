"""From radii along rays to the voxels of the scan's own grid."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from featurekit.preprocessing._rays import Fan, directions

_LATITUDES = 48


@dataclass(frozen=True, eq=False)
class Voxels:
    """A ``box`` of a patch: offsets from a fan's origin, and how far the edge is that way."""

    fan: Fan
    box: tuple[slice, ...]
    offsets: np.ndarray
    distances: np.ndarray
    edges: np.ndarray

    @classmethod
    def around(cls, fan: Fan, radii: np.ndarray) -> Self:
        patch = fan.patch
        reach = (radii.max() + 4) * np.abs(np.linalg.inv(patch.volume.affine[:3, :3])).sum(axis=1)
        centre = np.clip(patch.indices(fan.origin), 0, np.subtract(patch.volume.array.shape, 1))
        box = tuple(
            map(slice, np.maximum(centre - reach, 0).astype(int), (centre + reach + 2).astype(int))
        )
        offsets = patch.offsets(box) - fan.origin
        distances = np.linalg.norm(offsets, axis=-1)
        return cls(
            fan,
            box,
            offsets,
            distances,
            (_spread(patch.is_flat) @ radii)[_cells(offsets, distances)],
        )

    @property
    def hu(self) -> np.ndarray:
        return self.fan.patch.volume.array[self.box]

    @cached_property
    def are_near(self) -> np.ndarray:
        """The voxels that the rays leave in doubt."""
        return np.abs(self.distances - self.edges) < 3.5

    def features(self) -> np.ndarray:
        """For each of those: where it lies, its density and its neighbours', and how they lie."""
        fan, (thickness, pixel, _) = self.fan, self.fan.patch.volume.spacing
        values = np.clip((self.hu - fan.lung) / max(fan.core - fan.lung, 80), -0.5, 2).astype(
            np.float32
        )
        beyond = (self.distances - self.edges).astype(np.float32)
        inside = np.clip(0.5 - beyond, 0, 1)
        maps = [beyond / 2, np.clip(beyond / np.maximum(self.edges, 0.5), -1, 2)]
        maps.append(np.abs(self.offsets[..., 0]) / np.maximum(self.distances, 0.1))
        for own in (values, inside, values * inside):
            padded = np.pad(own, [(1, 1), (0, 0), (0, 0)])
            maps += [own, np.maximum(padded[:-2], padded[2:]), np.minimum(padded[:-2], padded[2:])]
            maps += [ndimage.uniform_filter(own, (1, size, size)) for size in (3, 7)]
        maps += [
            ndimage.maximum_filter(values, (1, 3, 3)),
            ndimage.minimum_filter(values, (1, 3, 3)),
        ]
        overall = [np.log(fan.scale), fan.core / 300, fan.lung / 300, thickness / 3, pixel]
        parts = np.broadcast_arrays(*(each[self.are_near] for each in maps), *overall)
        return np.stack(parts, axis=-1, dtype=np.float32)


def _cells(offsets: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The cell of latitude and longitude in which each offset's direction lies."""
    latitude = np.arccos(np.clip(offsets[..., 0] / np.maximum(distances, 1e-9), -1, 1))
    longitude = np.arctan2(offsets[..., 1], offsets[..., 2])
    row, column = (
        np.rint(angle / np.pi * _LATITUDES).astype(int) for angle in (latitude, longitude)
    )
    return row * 2 * _LATITUDES + column % (2 * _LATITUDES)


@functools.cache
def _spread(is_flat: bool) -> np.ndarray:
    """For each such cell, the share that each ray has in its radius."""
    latitude, longitude = (
        np.mgrid[: _LATITUDES + 1, : 2 * _LATITUDES].reshape(2, -1) * np.pi / _LATITUDES
    )
    sines = np.sin(latitude)
    cells = np.column_stack(
        [np.cos(latitude), sines * np.sin(longitude), sines * np.cos(longitude)]
    )
    return softmax(cells @ directions(is_flat).T * (150 if is_flat else 50), axis=1)
