"""Where the lungs are, roughly: by a small network, or by the user's own mask."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from featurekit._core.devices import jit
from featurekit._core.modules import load_module
from featurekit._core.shipped import shipped_weights
from featurekit._core.volumes import Volume
from featurekit.detection._grids import resampled, resampled_mask, values_at

RIGHT, LEFT = 1, 2
SIDES = {RIGHT: "right", LEFT: "left"}

STEP_MM = 6
EXAMPLE_SHAPE = (56, 48, 64)  # That of the examples that the network learnt from.
_LARGEST_MM = (2500, 1200, 1200)  # No scanner sees more.
_TURNED_DEGREES = 50
_LEAST_SLOPE = 0.3  # It is 1 for a chest that is surely upside down, and 0 if nothing shows it.
_LEAST_ML, _AIRY_HU = 25, -300  # A piece with less airy lung is a stray one.
_EMPTIEST_HU = -965  # Even a lung with emphysema is denser, since vessels run through it.
# Tissue lies along at least this share of a lung's edge, however small the field.
_LEAST_ENCLOSED, _TISSUE_HU = 0.5, -780


@dataclass(frozen=True, eq=False)
class Pose:
    """How the patient lies, by the anatomy."""

    is_upside_down: bool
    #: How far the patient is turned about their length, from lying as the header says.
    turn_degrees: float

    @classmethod
    def of(cls, shares: np.ndarray, positions: np.ndarray) -> Self:
        """Compare where each voxel of lung lies with where it would lie in an upright chest."""
        actual = np.indices(shares.shape).reshape(3, -1) * (4 * STEP_MM / 100)
        moments = np.cov(actual, positions.reshape(-1, 3).T, ddof=0, aweights=shares.ravel() + 1e-9)
        (zz, _, _), (_, yy, yx), (_, xy, xx) = moments[:3, 3:]
        is_upside_down = zz < -_LEAST_SLOPE * max(moments[0, 0], 0.3**2)
        return cls(bool(is_upside_down), float(np.degrees(np.arctan2(yx - xy, yy + xx))))

    @property
    def is_turned(self) -> bool:
        return abs(self.turn_degrees) > _TURNED_DEGREES

    @property
    def is_as_stated(self) -> bool:
        return not self.is_turned and not self.is_upside_down


@dataclass(frozen=True, eq=False)
class Lungs:
    """The lungs with their disease, on two coarse grids along the axes of their scan.

    ``shares`` has each voxel's share of lung. ``leftness`` is the chance that lung at that place is
    the left one. ``are_given`` says that the shares are those of the user's mask.
    """

    shares: Volume
    leftness: Volume
    pose: Pose
    are_given: bool = False

    @classmethod
    def of(cls, scan: Volume, finder: str) -> Self:
        """As the shipped weights of that name find them."""
        extent = np.multiply(scan.array.shape, scan.spacing)
        if (extent > _LARGEST_MM).any():
            raise ValueError(
                f"by its header it measures {' × '.join(f'{mm:,.0f}' for mm in extent)} mm, which "
                "no scan does: correct the size of its voxels"
            )
        coarse = resampled(scan, STEP_MM)
        chances, pose = _apply_network(coarse.array, finder)
        right, left = (_without_strays(chances[..., side], coarse.array) for side in SIDES)
        return cls.from_sides(right, left, coarse.affine, pose)

    @classmethod
    def from_sides(
        cls, right: np.ndarray, left: np.ndarray, affine: np.ndarray, pose: Pose
    ) -> Self:
        """Each side reaches a little beyond its lung. Far from both, the leftness is a half."""
        near_right, near_left = (
            side + 0.1 * ndimage.gaussian_filter(side, 2) + 1e-5 for side in (right, left)
        )
        leftness = near_left / (near_right + near_left)
        return cls(Volume(right + left, affine), Volume(leftness, affine), pose)

    def chance_of_left(self, points: np.ndarray) -> float:
        """That these points (n, 3), taken together, lie in the left lung."""
        return float(values_at(self.leftness.array, 1, self.leftness.to_index(points)).mean())

    def replaced_by(self, mask: Volume) -> Self:
        """With the lungs where this mask is not 0. The network still tells the sides."""
        return replace(self, shares=resampled_mask(mask, 2), are_given=True)


def _apply_network(hu: np.ndarray, finder: str) -> tuple[np.ndarray, Pose]:
    """Each voxel's chances of background, right lung and left lung; and the scan's pose."""
    # In training, too, air lay around a scan that was small.
    shape = np.maximum((np.array(hu.shape) + 11) // 8 * 8, EXAMPLE_SHAPE)
    missing = (shape - hu.shape).tolist()
    before = [count // 2 for count in missing]
    widths = [(first, count - first) for first, count in zip(before, missing, strict=True)]
    padded = np.pad(hu, widths, constant_values=-1024)
    logits, shares, positions = (np.asarray(x[0]) for x in _network(finder)(padded[None]))
    inside = tuple(map(slice, before, np.add(before, hu.shape)))
    return softmax(logits[inside], axis=-1), Pose.of(shares, positions)


@functools.cache
def _network(finder: str) -> Callable[[np.ndarray], Any]:
    import jax
    from flax import nnx

    from featurekit.detection._lung_network import LungNetwork

    arrays = shipped_weights("lung_finder", finder)
    graph, weights = nnx.split(load_module(lambda: LungNetwork(np.float32, nnx.Rngs(0)), arrays))

    def apply(weights: Any, hu: jax.Array) -> Any:
        with jax.default_matmul_precision("float32"):  # So that a GPU finds what a CPU does.
            return nnx.merge(graph, weights)(hu)

    return functools.partial(jit(apply), weights)


def _without_strays(chances: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """One lung's chances, less the pieces that lie outside the body or hold far less air."""
    pieces, count = ndimage.label(chances > 0.5)
    air_ml = np.bincount(pieces[hu < _AIRY_HU], minlength=count + 1) * STEP_MM**3 / 1000
    air_ml[0] = 0
    is_near_tissue = ndimage.maximum_filter(hu, (1, 3, 3)) > _TISSUE_HU
    for number in np.flatnonzero(air_ml > _LEAST_ML):
        piece = pieces == number
        around = ndimage.maximum_filter(piece, (1, 3, 3)) & ~piece
        is_open = around.any() and is_near_tissue[around].mean() < _LEAST_ENCLOSED
        if is_open or np.median(hu[piece]) < _EMPTIEST_HU:
            air_ml[number] = 0
    is_kept = air_ml > max(_LEAST_ML, air_ml.max() / 5)
    return chances * ndimage.maximum_filter(is_kept[pieces], 3)
