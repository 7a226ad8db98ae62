"""NIfTI volumes, cut into axial slices as DICOM shows them."""

import gzip
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from featurekit.datasets._formats.grey import Window, apply_window, guess_window, to_mask
from featurekit.datasets._formats.header import Header, check_size

_MILLIMETRES = {"meter": 1000, "micron": 0.001}
_MAX_BYTES = 2**31
_MAX_EXTRA = 2**24  # Bytes before the voxels, or after them in a compressed file.
_PIECE = 2**24


class Nifti:
    """Rows run from front to back, and columns from the patient's right to their left."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with self._open(path, "rb") as file:
            self._nifti = nifti = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
        shape, dtype, affine = (
            nifti.get_data_shape(),
            nifti.get_data_dtype(),
            nifti.get_best_affine(),
        )
        self._shape = (*shape, 1, 1)[:3]
        if math.prod(shape[3:]) > 1:
            raise ValueError(f"it holds several volumes, in shape {shape}: save one a file")
        if dtype.kind not in "iuf":
            raise ValueError("it holds colour or complex values, not CT")
        if not (nifti["sform_code"] or nifti["qform_code"]):
            raise ValueError("it does not say which way the patient lies: set its sform or qform")
        # For each stored axis: which of right, anterior and superior it runs along, and its sign.
        along, signs = nibabel.io_orientation(affine).T
        self._axes = np.argsort(along)[::-1]
        self._signs = signs[self._axes].astype(int)
        depth, height, width = (self._shape[axis] for axis in self._axes)
        check_size(height, width, depth)
        if math.prod(shape) * dtype.itemsize > _MAX_BYTES:
            raise ValueError(f"{width} × {height} × {depth} of {dtype} is over the limit of 2 GiB")
        if nifti.get_data_offset() > _MAX_EXTRA:
            raise ValueError("its header's extensions are over the limit of 16 MiB")
        scale = _MILLIMETRES.get(nifti.get_xyzt_units()[0], 1)
        spacing = nibabel.affines.voxel_sizes(affine)[self._axes] * scale
        self.header = Header(range(depth)[:: self._signs[0]], tuple(spacing.tolist()))

    def slices(self, numbers: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
        slope, intercept = self._nifti.get_slope_inter()
        volume = self._stored().transpose(self._axes)
        volume = volume[:, :: -self._signs[1], :: -self._signs[2]]

        def scaled(values: np.ndarray) -> np.ndarray:
            if slope is None or (slope, intercept) == (1, 0):
                return values
            return values * np.float32(slope) + np.float32(intercept)

        if window:
            window = guess_window(scaled(volume[:: max(1, len(volume) // 16)]), window)
        for number in numbers:
            values = np.array(scaled(volume[number]), order="C")
            yield apply_window(values, window) if window else to_mask(values)

    def _stored(self) -> np.ndarray:
        """The voxels, read in pieces so that they are in memory once."""
        values = np.empty(math.prod(self._shape), self._nifti.get_data_dtype())
        with self._open(self._path, "rb") as file:
            file.seek(self._nifti.get_data_offset())
            for piece in np.array_split(values.view(np.uint8), values.nbytes // _PIECE + 1):
                if file.readinto(piece) < len(piece):
                    raise ValueError("its voxels are cut off")
            # The checksum is at the end.
            if self._open is gzip.open and len(file.read(_MAX_EXTRA + 1)) > _MAX_EXTRA:
                raise ValueError("what follows its voxels is over the limit of 16 MiB")
        return values.reshape(self._shape, order="F")


def _header(start: bytes) -> Any:
    """The header without its extensions, which ``nibabel.load`` reads whatever their size."""
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr])
    raise ValueError("its header is cut off or damaged")
