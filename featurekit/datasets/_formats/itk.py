"""NRRD and MetaImage volumes."""

from pathlib import Path

import numpy as np
import SimpleITK

from featurekit.datasets._formats.voxels import VoxelFile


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
        if np.prod(size[3:]) * reader.GetNumberOfComponents() > 1:
            raise ValueError("it holds several volumes, layers or colours: save one a file")
        if is_nrrd and axes > 2 and not reader.HasMetaDataKey("NRRD_space"):
            raise ValueError("it does not say which way the patient lies: set its space")
        affine, used = np.eye(4), min(axes, 3)
        steps = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
        affine[:used, :used], affine[:used, 3] = steps[:used, :used], reader.GetOrigin()[:used]
        self._shape = (*size, 1, 1)[:3]
        dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype
        super().__init__(path, self._shape, affine, dtype)

    def structures(self) -> dict[str, float]:
        """The segments of a .seg.nrrd file from 3D Slicer."""
        field = self._reader.GetMetaData
        return {
            field(key.replace("_LabelValue", "_Name")): float(field(key))
            for key in self._reader.GetMetaDataKeys()
            if key.startswith("Segment") and key.endswith("_LabelValue")
        }

    def _stored(self) -> np.ndarray:
        try:
            return SimpleITK.GetArrayFromImage(self._reader.Execute()).T.reshape(self._shape)
        except RuntimeError:
            raise ValueError("its voxels are cut off, damaged, or in a missing file") from None
