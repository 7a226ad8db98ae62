"""NIfTI volumes."""

import gzip
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from featurekit.datasets._formats.voxels import VoxelFile, is_invertible

_MILLIMETRES = {"meter": 1000, "micron": 0.001}
_MAX_EXTRA = 2**24  # Bytes before the voxels, or after them in a compressed file.
_PIECE = 2**24


class Nifti(VoxelFile):
    """nibabel reads the header, and we the voxels, within the limits on their size."""

    def __init__(self, path: Path) -> None:
        self._open: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with self._open(path, "rb") as file:
            self._nifti = nifti = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
        shape = nifti.get_data_shape()
        self._shape = (*shape, 1, 1)[:3]
        if math.prod(shape[3:]) > 1:
            raise ValueError(f"it holds several volumes, in shape {shape}: save one a file")
        if nifti.get_data_offset() > _MAX_EXTRA:
            raise ValueError("its header's extensions are over the limit of 16 MiB")
        if nifti["sform_code"] and is_invertible(nifti.get_sform()):
            affine = nifti.get_sform()
        elif nifti["qform_code"]:
            affine = nifti.get_qform()
        else:
            raise ValueError("it does not say which way the patient lies: set its sform or qform")
        unit = _MILLIMETRES.get(nifti.get_xyzt_units()[0], 1)
        # NIfTI's axes run to the right and the front, DICOM's to the left and the back.
        affine = np.diag([-unit, -unit, unit, 1]) @ affine
        super().__init__(path, self._shape, affine, nifti.get_data_dtype())
        slope, intercept = nifti.get_slope_inter()
        if slope is not None and intercept is not None:
            self.rescale = slope, intercept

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
