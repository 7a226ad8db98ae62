"""A nodule then and now, at one scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from featurekit._core.patches import Patch
from featurekit._core.views import LUNG_VIEW, SOFT_TISSUE_VIEW, as_jpeg, draw_planes, side_by_side
from featurekit.detection import Searched
from featurekit.growth._matching import Seen, Sighting, Track

_LEAST_WIDTH_MM = 40
_PLANES = ("axial", "coronal")


@dataclass(frozen=True)
class Pictures:
    """JPEGs of the axial and the coronal plane. With calcium, the soft-tissue window lies below.

    A scan has none if the place is out of its view, or if it has text burnt in.
    """

    earlier: bytes | None
    later: bytes | None


def draw_track(track: Track, row: dict[str, Any], earlier: Searched, later: Searched) -> Pictures:
    """``row`` has the nodule's measures."""
    longest = max(row.get("diameter_mm", 0), row.get("earlier_diameter_mm", 0))
    width_mm = max(_LEAST_WIDTH_MM, 1.5 * longest)
    has_calcium = row.get("calcified") or row.get("earlier_calcified")
    windows = [LUNG_VIEW, SOFT_TISSUE_VIEW] if has_calcium else [LUNG_VIEW]
    return Pictures(
        _draw(track.earlier, earlier, width_mm, windows),
        _draw(track.later, later, width_mm, windows),
    )


def _draw(
    sighting: Sighting, searched: Searched, width_mm: float, windows: list[tuple[int, int]]
) -> bytes | None:
    if sighting.seen is Seen.OUT_OF_VIEW or searched.listed.has_text:
        return None
    scan = searched.scan
    patch = Patch.around(scan, scan.to_index(sighting.point), width_mm=width_mm)
    if sighting.patch:
        mask = np.zeros(scan.array.shape, bool)
        mask[sighting.patch.box] = sighting.patch.mask
        patch = replace(patch, mask=mask[patch.box])
    rows = [side_by_side(draw_planes(patch, width_mm, window, _PLANES)) for window in windows]
    return as_jpeg(np.vstack(rows))
