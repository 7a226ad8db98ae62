"""NIfTI volumes, cut into axial slices as DICOM shows them."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from featurekit.datasets._formats.grey import Window, apply_window, guess_window, to_mask
from featurekit.datasets._formats.header import Header, check_size

_MILLIMETRES = {"meter": 1000, "micron": 0.001}


class Nifti:
    """Rows run from front to back, and columns from the patient's right to their left."""

    def __init__(self, path: Path) -> None:
        image: Any = nibabel.load(path)
        self._path, self._type = path, type(image)
        self._shape = (*image.shape, 1, 1)[:3]
        if np.prod(image.shape[3:]) > 1:
            raise ValueError(f"it holds several volumes, in shape {image.shape}: save one a file")
        if image.get_data_dtype().kind not in "iuf":
            raise ValueError("it holds colour or complex values, not CT")
        if not (image.header["sform_code"] or image.header["qform_code"]):
            raise ValueError("it does not say which way the patient lies: set its sform or qform")
        # For each stored axis: which of right, anterior and superior it runs along, and its sign.
        along, signs = nibabel.io_orientation(image.affine).T
        self._axes = np.argsort(along)[::-1]
        self._signs = signs[self._axes].astype(int)
        depth, height, width = (self._shape[axis] for axis in self._axes)
        check_size(height, width, depth)
        scale = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1)
        spacing = nibabel.affines.voxel_sizes(image.affine)[self._axes] * scale
        self.header = Header(range(depth)[:: self._signs[0]], tuple(spacing.tolist()))

    def slices(self, numbers: Sequence[int], window: Window | None) -> Iterator[np.ndarray]:
        opener: Any = gzip.open if self._path.suffix.lower() == ".gz" else open
        with opener(self._path, "rb") as file:
            proxy = self._type.from_stream(file).dataobj
            stored = np.asarray(proxy.get_unscaled())
            if opener is gzip.open:
                file.read()  # The checksum is at the end.
        volume = stored.reshape(self._shape).transpose(self._axes)
        volume = volume[:, :: -self._signs[1], :: -self._signs[2]]

        def scaled(values: np.ndarray) -> np.ndarray:
            if (proxy.slope, proxy.inter) == (1, 0):
                return values
            return values * np.float32(proxy.slope) + np.float32(proxy.inter)

        if window:
            window = guess_window(scaled(volume[:: max(1, len(volume) // 16)]), window)
        for number in numbers:
            values = np.array(scaled(volume[number]), order="C")
            yield apply_window(values, window) if window else to_mask(values)
