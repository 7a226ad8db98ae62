"""A lesion as another scan, or another reader, might have given it."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from featurekit._core.lesions import BaseLesion, DerivedLesion
from featurekit._core.patches import Patch

_VERSION = 1  # Part of each copy's digest. Raise it with any change to what a copy holds.
_TURN_DEGREES, _NOISE_HU = 5, 20
_IN_PLANE = ndimage.generate_binary_structure(2, 1)[None]


def moved(patch: Patch, shift: np.ndarray, degrees: float) -> Patch:
    """Shifted by some voxels (z, y, x), and turned about its centre within the slices.

    The centre stays where it was, so a point is now a little off.
    """
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    (_, high, wide), centre = patch.volume.spacing, patch.centre[:0:-1]
    turn = np.array([[cos, -sin * high / wide], [sin * wide / high, cos]])
    matrix = np.column_stack([turn, centre - turn @ centre + shift[:0:-1]])

    def move(array: np.ndarray) -> np.ndarray:
        layers = np.ascontiguousarray(array, np.float32)
        size, border = layers.shape[:0:-1], cv2.BORDER_REPLICATE
        layers = np.array([cv2.warpAffine(one, matrix, size, borderMode=border) for one in layers])
        below, share = np.divmod(np.arange(len(layers)) - shift[0], 1)
        lower, upper = (layers.take(below.astype(int) + by, 0, mode="clip") for by in (0, 1))
        return lower + (upper - lower) * share.astype(np.float32)[:, None, None]

    return _with_mask(_with_values(patch, move(patch.volume.array)), lambda m: move(m) >= 0.5)


def grown(patch: Patch) -> Patch:
    """With its mask a pixel wider all round, in each slice."""
    return _with_mask(patch, lambda mask: ndimage.binary_dilation(mask, _IN_PLANE))


def shrunk(patch: Patch) -> Patch:
    """With its mask a pixel narrower all round, in each slice."""
    return _with_mask(patch, lambda mask: ndimage.binary_erosion(mask, _IN_PLANE))


def thickened(patch: Patch) -> Patch:
    """With slices twice as thick, at the same places."""
    kernel = [0.25, 0.5, 0.25]
    return _with_values(patch, ndimage.convolve1d(patch.volume.array, kernel, 0, np.float32))


def _with_values(patch: Patch, array: np.ndarray) -> Patch:
    return replace(patch, volume=replace(patch.volume, array=array))


def _with_mask(patch: Patch, change: Callable[[np.ndarray], np.ndarray]) -> Patch:
    """A mask that would vanish stays as it is."""
    mask = None if patch.mask is None else change(patch.mask)
    return replace(patch, mask=mask) if mask is not None and mask.any() else patch


#: What is done to each copy, before it is moved and gets noise.
COPIES = {"moved": None, "grown": grown, "shrunk": shrunk, "thickened": thickened}


def perturbed(lesion: BaseLesion, name: str, seed: int) -> BaseLesion:
    """One of the `COPIES`, lazily. It is the same in any company, so every fold finds it cached."""
    key = f"{name} {seed} {_VERSION}"
    own_seed = zlib.crc32(f"{lesion.patch_digest} {key}".encode())
    return DerivedLesion(lesion, partial(_perturb, name=name, seed=own_seed), key)


def _perturb(patch: Patch, name: str, seed: int) -> Patch:
    rng, change = np.random.default_rng(seed), COPIES[name]
    patch = patch if change is None else change(patch)
    patch = moved(patch, rng.uniform(-1, 1, 3), rng.uniform(-_TURN_DEGREES, _TURN_DEGREES))
    noise = _NOISE_HU * rng.standard_normal(patch.volume.array.shape, np.float32)
    return _with_values(patch, patch.volume.array + noise)
