"""Whether there is anything at a lesion's point."""

from typing import Literal

import numpy as np

from featurekit._core.cavities import without_cavities
from featurekit._core.diameter import Rays
from featurekit._core.patches import Patch

#: ``nothing`` is plain lung or air. ``tissue`` has little lung around it, as in the chest wall.
Presence = Literal["nothing", "lesion", "tissue"]
NOTHING_THERE = "no lesion at this point: it lies in plain lung or air"

_DISTANCES_MM = np.arange(0, 22.0)
_LUNG_HU, _SOLID_HU = -700, -300
# By how much ground glass is denser than its lung, and a solid nodule that was just missed.
_FAINT_HU, _BESIDE_HU = 100, 400


def presence_at(patch: Patch) -> Presence:
    """What the axial plane shows at the patch's centre. A mask is taken at its word."""
    if patch.mask is not None:
        return "lesion"
    rays = Rays.cast(patch, _DISTANCES_MM)
    values = np.maximum(rays.values, -1000)
    lung, core = np.percentile(values[:, 2:], 25), np.median(values[:, :3])
    if core < _LUNG_HU and core - lung < _FAINT_HU:
        is_beside = np.percentile(values[:, :4], 85) - lung >= _BESIDE_HU
        return "lesion" if is_beside or _is_walled(patch) or _is_hollow(patch) else "nothing"
    return "lesion" if (values < _LUNG_HU).any(axis=1).mean() > 0.4 else "tissue"


def _is_hollow(patch: Patch) -> bool:
    """Whether a wall encloses the centre, though it may be too thin to be solid."""
    centre = np.zeros((1, 3))
    return bool(without_cavities(patch).sample(centre) - patch.sample(centre) > 2 * _FAINT_HU)


def _is_walled(patch: Patch) -> bool:
    """Whether solid tissue lies all round the centre, and near it, as in a cavity."""
    solid = Rays.cast(patch, np.arange(0, 30, 0.5)).values > _SOLID_HU
    walls = solid.argmax(axis=1)[solid.any(axis=1)]
    if len(walls) < 0.9 * len(solid):
        return False
    # Vessels stop rays too, but at any distance. A wall moves little from one ray to the next.
    return bool(np.mean(np.abs(np.diff(walls)) <= 4) >= 0.8)
