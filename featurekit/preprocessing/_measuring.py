"""A lesion's size and density, from its mask or else from its outline."""

from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from featurekit._core.diameter import estimate_diameter
from featurekit._core.lesions import BaseLesion, DerivedLesion
from featurekit._core.patches import Patch
from featurekit.preprocessing._outliner import shipped_outliner

NO_NODULE = (
    "this may be no nodule, but the heart, a large vessel or the chest wall, or a mass that "
    "merges with them"
)
# A point that is nearer to its outline's middle is as good as that. Where it is further, the
# outline has more likely run into a vessel or the wall.
_SHIFTS_MM = (1.2, 5)
_REMEMBERED = 50_000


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


# Each block of a model asks for a lesion's centre in turn.
_MEASURED: OrderedDict[str, Measures] = OrderedDict()


def measure(lesion: BaseLesion) -> Measures:
    """Measure a lesion under its mask, or under the outline that its point is given."""
    lesion = lesion.source if isinstance(lesion, CentredLesion) else lesion
    if (found := _MEASURED.get(lesion.patch_digest)) is None:
        patch = lesion.patch()
        outline = shipped_outliner()(patch) if patch.mask is None else None
        found = _measure(patch, patch.mask if outline is None else outline.mask)
        found = found._replace(is_doubtful=outline is not None and outline.is_doubtful)
        _MEASURED[lesion.patch_digest] = found
        if len(_MEASURED) > _REMEMBERED:
            _MEASURED.popitem(last=False)
    return found


def _measure(patch: Patch, mask: np.ndarray | None) -> Measures:
    assert mask is not None
    about, voxel = Patch.around(patch.volume, mask=mask), np.linalg.det(patch.volume.affine[:3, :3])
    return Measures(
        estimate_diameter(about),
        np.nan if patch.is_flat else float(mask.sum() * abs(voxel)),
        float(patch.volume.array[mask].mean(dtype=float)),
        about.centre + about.start,
        about.field_mm,
    )


class CentredLesion(DerivedLesion):
    """A lesion that came without a mask, moved to the middle of its outline.

    If it ``is_outlined``, that outline is its mask too.
    """

    def __init__(self, source: BaseLesion, is_outlined: bool) -> None:
        super().__init__(source, _with_outline, "outlined" if is_outlined else "centred")
        self.is_centred, self.has_mask = True, is_outlined

    def patch(self) -> Patch:
        found, patch = measure(self), super().patch() if self.has_mask else self.source.patch()
        shift = np.linalg.norm((found.centre - patch.centre) * patch.volume.spacing)
        if self.has_mask or (_SHIFTS_MM[0] < shift < _SHIFTS_MM[1] and not found.is_doubtful):
            return replace(patch, centre=found.centre, field_mm=found.field_mm)
        return patch


def _with_outline(patch: Patch) -> Patch:
    return replace(patch, mask=shipped_outliner()(patch).mask)
