"""A lesion's size and density, from its mask or else from its outline."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from featurekit._core.diameter import estimate_diameter
from featurekit._core.lesions import BaseLesion, DerivedLesion
from featurekit._core.parallel import in_a_process
from featurekit._core.patches import Patch
from featurekit._core.shipped import OUTLINER
from featurekit._core.spool import prepared
from featurekit.preprocessing._density import Sizes, sizes_by_density
from featurekit.preprocessing._outliner import shipped_outliner

NO_NODULE = (
    "this may be no nodule, but the heart, a large vessel or the chest wall, or a mass that "
    "merges with them"
)
# A point that is nearer to its outline's middle is as good as that. Where it is further, the
# outline has more likely run into a vessel or the wall.
_SHIFTS_MM = (1.2, 5)


class Measures(NamedTuple):
    """The longest axial diameter; the volume, which a single slice lacks; and the mean density.

    ``centre`` and ``field_mm`` are those of a patch about the mask or outline. ``is_doubtful`` says
    that the outline may be of no nodule.
    """

    diameter_mm: float
    volume_mm3: float
    mean_hu: float
    centre: np.ndarray
    field_mm: float
    is_doubtful: bool = False


class _Outlined(NamedTuple):
    measures: Measures
    #: The places of the mask's or the outline's voxels in the flattened patch.
    voxels: np.ndarray


def measure(lesion: BaseLesion, outliner: str = OUTLINER) -> Measures:
    """Measure a lesion under its mask, or else under the outline of its point.

    Parameters
    ----------
    lesion : Lesion
        The lesion.
    outliner : str
        The name of the shipped weights that draw the outline. The default is the newest.

    Returns
    -------
    Measures
        A named tuple. ``diameter_mm`` is the longest axial diameter, and ``mean_hu`` the mean
        density. ``volume_mm3`` is that of the mask or outline, which a single slice lacks.
        ``is_doubtful`` says that the outline may be of no nodule.
    """
    return _outlined(_as_given(lesion), outliner).measures


def measure_by_density(lesion: BaseLesion, outliner: str = OUTLINER) -> Sizes:
    """Measure a nodule by its densities, so that the slices and the kernel matter little.

    Parameters
    ----------
    lesion : Lesion
        Its mask, or else the outline of its point, says where to sum the densities.
    outliner : str
        The name of the shipped weights that draw that outline: by default the newest.

    Returns
    -------
    Sizes
        The volume is by density under your own mask too. `measure` gives the mask's own.

    Examples
    --------
    >>> from featurekit.datasets import Lesion, Volume
    >>> ball = np.linalg.norm(np.indices((60, 60, 60)) - 30, axis=0) < 10
    >>> scan = Volume.from_spacing(np.where(ball, 30, -850), (0.5, 0.5, 0.5))
    >>> sizes = measure_by_density(Lesion(scan, point=(15, 15, 15)))
    >>> round(sizes.mean_diameter_mm), round(sizes.volume_mm3, -1)
    (10, 520.0)
    """
    source = _as_given(lesion)

    def measured() -> Sizes:
        patch = outlined_patch(source, outliner)
        return in_a_process(sizes_by_density, patch.volume, patch.mask)

    return prepared(("sizes", source.patch_digest, None if source.has_mask else outliner), measured)


def outlined_patch(lesion: BaseLesion, outliner: str = OUTLINER) -> Patch:
    """Cut out the part of the scan around a lesion, with the mask that it is measured under.

    Parameters
    ----------
    lesion : Lesion
        The lesion.
    outliner : str
        The name of the shipped weights that outline a lesion without a mask.

    Returns
    -------
    Patch
        It has a ``volume`` and a ``mask`` on that volume's grid. ``is_outline`` says that the mask
        is featurekit's, and not the user's.
    """
    source = _as_given(lesion)
    if source.has_mask:
        return source.patch()
    return _centred(source, True, outliner, source.patch())


def _as_given(lesion: BaseLesion) -> BaseLesion:
    return lesion.source if isinstance(lesion, CentredLesion) else lesion


def _outlined(lesion: BaseLesion, outliner: str) -> _Outlined:
    """It is done once, though each block of a model asks for it."""
    key = "outline", lesion.patch_digest, None if lesion.has_mask else outliner
    return prepared(key, lambda: in_a_process(_outline, lesion.patch(), outliner))


def _outline(patch: Patch, outliner: str) -> _Outlined:
    mask, is_doubtful = patch.mask, False
    if mask is None:
        outline = shipped_outliner(outliner)(patch)
        mask, is_doubtful = outline.mask, outline.is_doubtful
    about, voxel = Patch.around(patch.volume, mask=mask), np.linalg.det(patch.volume.affine[:3, :3])
    measures = Measures(
        estimate_diameter(about),
        np.nan if patch.is_flat else float(mask.sum() * abs(voxel)),
        float(patch.volume.array[mask].mean(dtype=float)),
        about.centre + about.start,
        about.field_mm,
        is_doubtful,
    )
    return _Outlined(measures, np.flatnonzero(mask))


class CentredLesion(DerivedLesion):
    """A lesion that came without a mask, moved to the middle of its outline.

    If it ``is_outlined``, that outline is its mask too.
    """

    def __init__(self, source: BaseLesion, is_outlined: bool, outliner: str) -> None:
        centre = partial(_centred, source, is_outlined, outliner)
        super().__init__(
            source, centre, f"{'outlined' if is_outlined else 'centred'} by {outliner}"
        )
        self.is_centred, self.has_mask = True, is_outlined


def _centred(lesion: BaseLesion, is_outlined: bool, outliner: str, patch: Patch) -> Patch:
    found, voxels = _outlined(lesion, outliner)
    if is_outlined:
        mask = np.zeros(patch.volume.array.shape, bool)
        mask.flat[voxels] = True
        patch = replace(patch, mask=mask, is_outline=True)
    shift = np.linalg.norm((found.centre - patch.centre) * patch.volume.spacing)
    if is_outlined or (_SHIFTS_MM[0] < shift < _SHIFTS_MM[1] and not found.is_doubtful):
        return replace(patch, centre=found.centre, field_mm=found.field_mm)
    return patch
