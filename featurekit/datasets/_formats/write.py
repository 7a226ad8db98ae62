"""Writing a volume as NIfTI."""

import gzip
import os

import numpy as np

from featurekit._core.files import atomic_path
from featurekit._core.volumes import Volume


def write_volume(volume: Volume, path: str | os.PathLike[str]) -> None:
    """Write a scan or a label image as NIfTI.

    The file records the volume's place in the patient, and nothing else from its old header.

    Parameters
    ----------
    volume : Volume
        The scan or label image.
    path : path
        The file to write, ending in .nii.gz or .nii.
    """
    import nibabel

    # NIfTI's axes run to the right and the front, DICOM's to the left and the back.
    affine = np.diag([-1, -1, 1, 1]) @ volume.affine[:, [2, 1, 0, 3]]
    image = nibabel.Nifti1Image(volume.array.T, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    content, is_plain = image.to_bytes(), os.fspath(path).lower().endswith(".nii")
    with atomic_path(path) as partial:
        partial.write_bytes(content if is_plain else gzip.compress(content, 1, mtime=0))
