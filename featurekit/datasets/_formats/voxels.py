"""What the formats that hold one array and its affine share: NIfTI, NRRD and MetaImage."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from featurekit.datasets._formats.geometry import Grid, Turn
from featurekit.datasets._formats.header import Header, check_size
from featurekit.datasets._formats.scale import HOUNSFIELD, Scale, guess_scale

_MAX_BYTES = 2**31


class Segment(NamedTuple):
    """A structure of a label image. Those that overlap lie in different layers."""

    name: str
    value: int
    layer: int = 0


class VoxelFile(ABC):
    """Cut into axial slices as DICOM shows them. ``affine`` leads from ``shape`` to the patient."""

    #: The slope and intercept that the file states.
    rescale: tuple[float, float] = (1, 0)

    def __init__(
        self, path: Path, shape: tuple[int, ...], affine: np.ndarray, dtype: np.dtype
    ) -> None:
        if dtype.kind not in "iuf":
            raise ValueError("it holds colour or complex values, not CT")
        if not is_invertible(affine):
            raise ValueError("its affine is empty or flat, so its voxels have no place")
        self._path, self._bytes = path, math.prod(shape) * dtype.itemsize
        #: Whether the affine is the one that a bare array gets when it is saved.
        self.has_default_affine = np.array_equal(np.abs(affine), np.eye(4))
        self._turn = turn = Turn.upright(affine)
        depth, height, width = upright = tuple(shape[axis] for axis in turn.order)
        check_size(height, width, depth)
        if self._bytes > _MAX_BYTES:
            raise ValueError(f"{width} × {height} × {depth} of {dtype} is over the limit of 2 GiB")
        if self.has_default_affine and shape[0] != shape[1] == shape[2] > 1:
            raise ValueError(
                f"its affine is the identity, and its shape {shape} suggests an array saved with "
                "its slices first: save it with the affine of its scan"
            )
        if depth > 1 and 1 in (height, width):
            raise ValueError("it is one coronal or sagittal plane, not axial")
        stored_axes, affine = affine[:3, 2::-1].T, turn.affine(affine, shape)
        self.header = Header(
            range(depth)[:: turn.signs[0]],
            tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist()),
            Grid.regular(upright, affine),
            stored_axes=stored_axes,
            has_spacing=not self.has_default_affine,
            is_stored_upright=turn.order == (2, 1, 0) and turn.signs[1:] == (1, 1),
        )

    @abstractmethod
    def _stored(self) -> np.ndarray:
        """The voxels, in ``shape``."""

    def segments(self) -> list[Segment]:
        """The structures that the file names, if it is a label image that has any."""
        return []

    def layers(self) -> list[Self]:
        """Each layer of a label image, as a file by itself."""
        return [self]

    def values(self, numbers: Sequence[int]) -> Iterator[tuple[np.ndarray, Scale]]:
        volume = self._by_number()
        scale = guess_scale(self._rescaled(volume[:: max(1, len(volume) // 16)]), is_scan=True)
        slope, intercept = self.rescale
        # A scanner's rescale is in round numbers. One that only packs floats into integers is not.
        is_round = self.rescale != (1, 0) and intercept % 1 == 0 and slope * 16 % 1 == 0
        if is_round and (intercept <= -500 or (slope >= 1 and scale.offset is None)):
            scale = HOUNSFIELD
        return ((self._rescaled(volume[number]), scale) for number in numbers)

    def labels(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        volume = self._by_number()
        for values in (self._rescaled(volume[number]) for number in numbers):
            if values.dtype.kind == "f":  # Saved under a scan's header, 1 comes back as 1.000015.
                values = np.where(np.abs(values - values.round()) < 0.01, values.round(), values)
            yield values

    def could_hold_labels(self) -> bool:
        """False for a large file that is compressed, but not as well as labels would be."""
        return not max(2**20, self._bytes / 10) < self._path.stat().st_size < self._bytes

    def _by_number(self) -> np.ndarray:
        """Upright slices, in the file's own order."""
        return self._turn.array(self._stored())[:: self._turn.signs[0]]

    def _rescaled(self, values: np.ndarray) -> np.ndarray:
        slope, intercept = map(np.float32, self.rescale)
        return np.array(values if self.rescale == (1, 0) else values * slope + intercept, order="C")


def is_invertible(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)
