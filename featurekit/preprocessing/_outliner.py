"""A lesion's outline from a point in it, by small networks that ship with featurekit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from featurekit._core.cavities import without_cavities
from featurekit._core.patches import Patch, largest_piece
from featurekit._core.perceptrons import apply_perceptron
from featurekit._core.shipped import OUTLINER, shipped_weights
from featurekit.preprocessing._rays import Fan, directions, into_lesion
from featurekit.preprocessing._voxels import Voxels

_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Outline:
    """The lesion's edge, as ``radii`` along the rays of a ``fan``.

    ``doubt``, from 0 to 1, is how much the point looks like the heart, a large vessel or the chest
    wall.
    """

    fan: Fan
    radii: np.ndarray
    doubt: float
    outliner: "Outliner"

    @property
    def is_doubtful(self) -> bool:
        return self.doubt > 0.5

    @cached_property
    def voxels(self) -> Voxels:
        return Voxels.around(self.fan, self.radii)

    @cached_property
    def mask(self) -> np.ndarray:
        """One connected piece without holes, on the patch's grid."""
        fan, voxels = self.fan, self.voxels
        inside = voxels.distances <= voxels.edges
        if _has_usual_voxels(fan.patch):
            inside[voxels.are_near] = self.outliner.apply("volume.voxel", voxels.features()) > 0.45
        else:  # Between two rays lies lung, where the edge is ragged.
            inside &= voxels.hu > fan.lung + 0.12 * (fan.core - fan.lung)
        inside.flat[voxels.distances.argmin()] |= not inside.any()
        mask = np.zeros(fan.patch.volume.array.shape, bool)
        mask[voxels.box] = largest_piece(_without_holes(inside))
        return mask


@dataclass(frozen=True, eq=False)
class Outliner:
    """Perceptrons for the ``edge`` and for ``doubt``, and in a volume for each ``voxel`` near it.

    ``weights`` has each one's layers, as ``flat.edge.0.weights``, ``flat.edge.0.bias`` and so on.
    """

    weights: Mapping[str, np.ndarray]
    fills_cavities: bool = True

    def __call__(self, patch: Patch) -> Outline:
        """Outline the lesion at the patch's centre, and again from the middle of each outline."""
        if self.fills_cavities:
            patch = without_cavities(patch)
        kind, origin = "flat" if patch.is_flat else "volume", into_lesion(patch, np.zeros(3))
        for _ in range(_ROUNDS):
            fan = Fan.cast(patch, origin)
            radii = self.apply(f"{kind}.edge", fan.sample_features()).sum(axis=1) * fan.step
            origin = _centre_of(fan, radii)
            if np.linalg.norm(origin - fan.origin) < 0.1 * fan.scale:
                break
        return Outline(fan, radii, float(self.apply(f"{kind}.doubt", fan.shape_features())), self)

    def apply(self, network: str, values: np.ndarray) -> np.ndarray:
        return apply_perceptron(self.weights, network, values)


def shipped_outliner(name: str = OUTLINER) -> Outliner:
    """Load the network that outlines a lesion from a point.

    To outline a point in a scan, use `featurekit.detection.outline`.

    Parameters
    ----------
    name : str
        The name of the shipped weights. The default is the newest.

    Returns
    -------
    Outliner
        A callable that takes a lesion's ``patch()``. Its result has the outline as ``mask``.
    """
    return Outliner(shipped_weights("outliner", name), fills_cavities=name != "outliner-1")


def _without_holes(mask: np.ndarray) -> np.ndarray:
    """Fill what each plane encloses: all that a flood from beyond its edge does not reach."""
    framed = np.pad(mask, [(0, 0), (1, 1), (1, 1)]).astype(np.uint8, "C")
    for plane in framed:
        cv2.floodFill(plane, None, (0, 0), (2,))
    return framed[:, 1:-1, 1:-1] != 2


def _has_usual_voxels(patch: Patch) -> bool:
    """Those that the network for voxels knows. In cubes of 1.5 mm it would double a volume."""
    thickness, pixel, _ = patch.volume.spacing
    return not patch.is_flat and 0.45 < pixel < 1.1 and thickness < 5.1


def _centre_of(fan: Fan, radii: np.ndarray) -> np.ndarray:
    """The centre of mass, as an offset in millimetres from the patch's own centre."""
    n = 2 if fan.patch.is_flat else 3
    moment = radii ** (n + 1) @ directions(fan.patch.is_flat) * n / (n + 1)
    return fan.origin + moment / max((radii**n).sum(), 1e-9)
