"""A lesion's outline from a point in it, by small networks that ship with featurekit."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy
from scipy import ndimage
from scipy.special import expit, softmax

from featurekit._core.patches import Patch, largest_piece
from featurekit._core.shipped import SHIPPED
from featurekit.preprocessing._rays import Fan, directions, into_lesion

_ROUNDS = 3
_LATITUDES = 48


@dataclass(frozen=True, eq=False)
class Outline:
    """The lesion's edge, as ``radii`` along the rays of a ``fan``.

    ``doubt``, from 0 to 1, is how much the point looks like the heart, a large vessel or the chest
    wall.
    """

    fan: Fan
    radii: np.ndarray
    doubt: float

    @property
    def is_doubtful(self) -> bool:
        return self.doubt > 0.5

    @cached_property
    def mask(self) -> np.ndarray:
        """One connected piece, on the patch's grid."""
        patch, fan = self.fan.patch, self.fan
        corners = fan.origin + np.vstack([np.eye(3), -np.eye(3)]) * self.radii.max() * 3**0.5
        indices = patch.indices(corners)
        box = tuple(
            map(
                slice,
                np.maximum(indices.min(0), 0).astype(int),
                np.maximum(indices.max(0) + 2, 1).astype(int),
            )
        )
        offsets = patch.offsets(box) - fan.origin
        distances = np.linalg.norm(offsets, axis=-1)
        inside = distances <= (_spread(patch.is_flat) @ self.radii)[_cells(offsets, distances)]
        # Between two rays lies lung, where the edge is ragged. A cavity is filled again.
        inside &= patch.volume.array[box] > fan.lung + 0.12 * (fan.core - fan.lung)
        inside.flat[distances.argmin()] |= not inside.any()
        inside = np.array([ndimage.binary_fill_holes(plane) for plane in inside])
        mask = np.zeros(patch.volume.array.shape, bool)
        mask[box] = largest_piece(inside)
        return mask


@dataclass(frozen=True, eq=False)
class Outliner:
    """Four perceptrons: for single slices and for volumes, one for the edge and one for doubt.

    ``weights`` has each one's layers, as ``flat.edge.0.weights``, ``flat.edge.0.bias`` and so on.
    """

    weights: Mapping[str, np.ndarray]

    def __call__(self, patch: Patch) -> Outline:
        """Outline the lesion at the patch's centre, and again from the middle of each outline."""
        kind, origin = "flat" if patch.is_flat else "volume", into_lesion(patch, np.zeros(3))
        for _ in range(_ROUNDS):
            fan = Fan.cast(patch, origin)
            radii = self._apply(f"{kind}.edge", fan.sample_features()).sum(axis=1) * fan.step
            origin = _centre_of(fan, radii)
            if np.linalg.norm(origin - fan.origin) < 0.1 * fan.scale:
                break
        return Outline(fan, radii, float(self._apply(f"{kind}.doubt", fan.shape_features())))

    def _apply(self, network: str, values: np.ndarray) -> np.ndarray:
        shape, values = values.shape[:-1], values.reshape(-1, values.shape[-1])
        for layer in range(sum(name.startswith(network) for name in self.weights) // 2):
            weights, bias = (
                self.weights[f"{network}.{layer}.{part}"] for part in ("weights", "bias")
            )
            values = (np.maximum(values, 0) if layer else values) @ weights + bias
        return expit(values).reshape(shape)


@functools.cache
def shipped_outliner() -> Outliner:
    """Saved models depend on its answers, so these weights never change."""
    return Outliner(safetensors.numpy.load_file(SHIPPED / "outliner.safetensors"))


def _centre_of(fan: Fan, radii: np.ndarray) -> np.ndarray:
    """The centre of mass, as an offset in millimetres from the patch's own centre."""
    n = 2 if fan.patch.is_flat else 3
    moment = radii ** (n + 1) @ directions(fan.patch.is_flat) * n / (n + 1)
    return fan.origin + moment / max((radii**n).sum(), 1e-9)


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
