"""NRRD and MetaImage volumes."""

import copy
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Self

import numpy as np
import SimpleITK

from featurekit.datasets._formats.header import check_size
from featurekit.datasets._formats.scale import Scale
from featurekit.datasets._formats.voxels import Segment, VoxelFile

_SEVERAL = "it holds several volumes, layers or colours: save one a file"
_MILLIMETRES = {"": 1, "mm": 1, "cm": 10, "m": 1000, "um": 0.001, "µm": 0.001}
_MILLIMETRES |= {"millimeter": 1, "centimeter": 10, "meter": 1000, "micron": 0.001}


class ItkFile(VoxelFile):
    """SimpleITK reads the file, and gives its geometry in DICOM's patient axes."""

    def __init__(self, path: Path, is_nrrd: bool) -> None:
        self._reader = reader = SimpleITK.ImageFileReader()
        reader.SetFileName(str(path))
        reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
        try:
            reader.ReadImageInformation()
        except RuntimeError:
            raise ValueError("its header is damaged, or names a missing file") from None
        size, axes = reader.GetSize(), reader.GetDimension()
        self._layer, self._n_layers = 0, reader.GetNumberOfComponents()
        if np.prod(size[3:]) > 1 or (self._n_layers > 1 and not self.segments()):
            raise ValueError(_SEVERAL)
        if is_nrrd and axes > 2 and not reader.HasMetaDataKey("NRRD_space"):
            raise ValueError("it does not say which way the patient lies: set its space")
        affine, used = np.eye(4), min(axes, 3)
        steps = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
        affine[:used, :used], affine[:used, 3] = steps[:used, :used], reader.GetOrigin()[:used]
        affine[:3] *= _unit(path) if is_nrrd else 1
        self._shape = width, height, depth = (*size, 1, 1)[:3]
        check_size(height, width, depth * self._n_layers)
        dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
        super().__init__(path, self._shape, affine, dtype)

    def segments(self) -> list[Segment]:
        """Those of a .seg.nrrd file from 3D Slicer. Its older files give each a layer."""
        fields = {key: self._reader.GetMetaData(key) for key in self._reader.GetMetaDataKeys()}
        found = (re.fullmatch(r"Segment(\d+)_Name", key) for key in fields)
        return [
            Segment(
                fields[f"Segment{n}_Name"],
                int(fields.get(f"Segment{n}_LabelValue", 1)),
                int(fields.get(f"Segment{n}_Layer", n if self._n_layers > 1 else 0)),
            )
            for n in sorted(int(match[1]) for match in found if match)
        ]

    def layers(self) -> list[Self]:
        layers = [copy.copy(self) for _ in range(self._n_layers)]
        for at, layer in enumerate(layers):
            layer._layer = at
        return layers

    def values(self, numbers: Sequence[int]) -> Iterator[tuple[np.ndarray, Scale]]:
        if self._n_layers > 1:
            raise ValueError(_SEVERAL)
        return super().values(numbers)

    def _stored(self) -> np.ndarray:
        try:
            values = SimpleITK.GetArrayFromImage(self._reader.Execute()).T
        except RuntimeError:
            raise ValueError("its voxels are cut off, damaged, or in a missing file") from None
        return values.reshape(self._n_layers, *self._shape)[self._layer]


def _unit(path: Path) -> float:
    """A NRRD file's unit of length in millimetres, which SimpleITK does not pass on."""
    with path.open("rb") as file:
        lines = [line for line in takewhile(bytes.strip, file) if line.startswith(b"space units:")]
    names = set(re.findall(r'"([^"]*)"', b"".join(lines).decode(errors="replace").lower())[:3])
    keys = {name.removesuffix("s").replace("metre", "meter") for name in names} or {""}
    if len(keys) > 1 or not keys <= set(_MILLIMETRES):
        raise ValueError(f"its space units are {' and '.join(sorted(names))}: save it in mm")
    return _MILLIMETRES[keys.pop()]
