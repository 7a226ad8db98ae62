"""The mask and the picture of each lesion that `predict` measured."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from featurekit._core.files import atomic_path
from featurekit._core.lesions import as_lesions
from featurekit._core.outputs import Outputs
from featurekit._core.patches import Patch
from featurekit._core.text import option
from featurekit._core.views import LUNG_VIEW, SOFT_TISSUE_VIEW, draw_planes, side_by_side
from featurekit.datasets import Volume, write_volume
from featurekit.models import Prediction
from featurekit.preprocessing import outlined_patch
from featurekit.report._segmentation import picture_name


def write_outlines(found: Prediction, out: str | os.PathLike[str]) -> list[Path]:
    """Write the mask under which each lesion was measured, and a picture of it in its planes.

    Parameters
    ----------
    found : Prediction
        Of lesions. A point that shows nothing gets no files, and a scan with text burnt in gets no
        picture. A calcified nodule's picture has the soft-tissue window too.
    out : path
        The folder. Its files are called ``<row>-<scan>.nii.gz`` and ``.png``.

    Returns
    -------
    list of Path
        The files that were written.
    """
    if found.images is None:
        raise ValueError(
            f"{option('outlines')} needs lesions in their scans, and these are a table"
        )
    lesions = as_lesions(found.images, option("outlines"))
    outputs, written = Outputs(Path(out), "predict"), []
    for row, (lesion, facts) in enumerate(zip(lesions, found.rows.to_dict("records"), strict=True)):
        if lesion.shows_nothing:
            continue
        patch = outlined_patch(lesion, found.outliner)
        picture = Path(out, picture_name(row, str(facts["path"]).removesuffix(".gz")))
        paths = [picture.with_suffix(".nii.gz"), *([] if lesion.has_text else [picture])]
        with outputs.replacing(paths):
            write_volume(_in_its_scan(patch), paths[0])
            if not lesion.has_text:
                with atomic_path(picture) as partial:
                    _picture(patch, facts["calcified"]).save(partial, "PNG")
        written += paths
    return written


def _in_its_scan(patch: Patch) -> Volume:
    mask, affine = np.zeros(patch.scan_shape, np.uint8), patch.volume.affine.copy()
    mask[patch.box] = np.asarray(patch.mask)
    affine[:3, 3] = patch.volume.to_patient(np.negative(patch.start))
    return Volume(mask, affine)


def _picture(patch: Patch, is_calcified: bool) -> Image.Image:
    planes = ("axial",) if patch.is_flat else ("axial", "coronal", "sagittal")
    windows = [LUNG_VIEW, SOFT_TISSUE_VIEW] if is_calcified else [LUNG_VIEW]
    rows = [side_by_side(draw_planes(patch, patch.field_mm, window, planes)) for window in windows]
    return Image.fromarray(np.vstack(rows))
