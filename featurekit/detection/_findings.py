"""From the best candidates of a scan to its findings: each lesion once, with its outline."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.diameter import around_point
from featurekit._core.patches import Patch, largest_piece
from featurekit._core.volumes import Volume
from featurekit.detection._chest import Chest
from featurekit.detection._detector import LISTED
from featurekit.detection._grids import values_at
from featurekit.detection._marks import POINT
from featurekit.detection._outline import box_of
from featurekit.detection._studies import Opened
from featurekit.detection._views import draw_views
from featurekit.preprocessing import shipped_outliner

_JOINED = 0.12  # The share of an outline's surface at which another one is the same lesion.


@dataclass(frozen=True, eq=False)
class Finding:
    """An outlined candidate. ``point`` lies in its mask, which is ``mask`` in the scan's ``box``.

    ``side`` and ``third`` are empty where they are unsure. ``lobe`` is its label in the user's mask
    of lobes, or 0. ``picture`` is a JPEG, and ``patch`` is kept only until it has been scored.
    """

    point: np.ndarray
    score: float
    side: str
    third: str
    lobe: int
    is_doubtful: bool
    box: tuple[slice, ...]
    mask: np.ndarray
    picture: bytes | None
    patch: Patch | None

    @property
    def place(self) -> str:
        """Where it is, in words."""
        lung = f"{self.side} lung" if self.side else "side unsure"
        return f"{lung}, {self.third} third" if self.third else lung


def outlined_findings(opened: Opened, ranked: pd.DataFrame, outliner: str) -> list[Finding]:
    """The findings that these candidates make, likeliest first."""
    scan, chest = opened.scan, opened.chest
    numbers = np.zeros(scan.array.shape, np.uint8)
    lesions = list(_outline_each(scan, chest, ranked, outliner, numbers))
    has_lobes = opened.labels is not None and len(np.unique(opened.labels.array[::2, ::8, ::8])) > 3
    findings, whole = [], np.zeros(numbers.shape, bool)
    boxes = ndimage.find_objects(numbers)
    for number, (box, (score, is_doubtful)) in enumerate(zip(boxes, lesions, strict=True), 1):
        mask = numbers[box] == number
        whole[box] = mask
        patch = Patch.around(scan, mask=whole)
        whole[box] = False
        point = _inner_point(patch)
        voxels = scan.to_patient(np.argwhere(mask) + [side.start for side in box])
        finding = Finding(
            point=point,
            score=score,
            side=chest.side(voxels[:: len(voxels) // 1000 + 1]),
            third=chest.third(point),
            lobe=_lobe(opened.labels, patch) if has_lobes else 0,
            is_doubtful=is_doubtful,
            box=box,
            mask=mask,
            picture=None if opened.series.listed.has_text else draw_views(patch, chest),
            patch=patch,
        )
        findings.append(finding)
    return sorted(findings, key=lambda finding: -finding.score)


def _outline_each(
    scan: Volume, chest: Chest, ranked: pd.DataFrame, outliner: str, numbers: np.ndarray
) -> Iterator[tuple[float, bool]]:
    """Draw each lesion into ``numbers``, and yield its score and whether it is doubtful.

    A listed mass is outlined first. A candidate that lies mostly in an outline is part of that
    lesion, and so is a listed one that is broadly joined to it, or a mass that touches it.
    """
    is_first, count = ranked["is_mass"] & (ranked["nodule_score"] >= LISTED), 0
    for row in pd.concat([ranked[is_first], ranked[~is_first]]).to_dict("records"):
        centre = scan.to_index([row[axis] for axis in POINT]).clip(0, np.subtract(numbers.shape, 1))
        if numbers[*centre.round().astype(int)]:
            continue
        patch = around_point(scan, centre)
        if patch.field_mm < 3 * row["radius"]:
            patch = Patch.around(scan, centre, width_mm=3 * row["radius"])
        found, taken = shipped_outliner(outliner)(patch), numbers[box_of(patch)]
        mask = _within_lungs(found.mask, patch, chest, row["radius"])
        free = mask & (taken == 0)
        if not free.any():
            continue
        own = largest_piece(free)
        joined = _joined_to(own, taken, 0 if row["is_mass"] else _JOINED)
        if joined and row["nodule_score"] >= LISTED:
            taken[own] = joined
        elif not joined and free.sum() > mask.sum() / 2:
            count += 1
            taken[own] = count
            yield row["nodule_score"], found.is_doubtful


def _joined_to(mask: np.ndarray, taken: np.ndarray, least_share: float) -> int:
    """The number of the lesion that touches more than that share of the mask's surface, or 0."""
    if not taken.any():
        return 0
    counts = np.bincount(taken[ndimage.binary_dilation(mask) & ~mask], minlength=2)
    return int(counts[1:].argmax()) + 1 if counts[1:].max() > least_share * counts.sum() else 0


def _within_lungs(mask: np.ndarray, patch: Patch, chest: Chest, radius: float) -> np.ndarray:
    """An outline that lies mostly beyond the lungs has run into the wall, and is cut back."""
    indices = chest.fine.to_index(patch.volume.to_patient(np.argwhere(mask)))
    depth, step = (chest.depth, 2) if radius < 12 else (chest.wide_depth, 4)
    is_inside = values_at(depth, step, indices) > 2 - 1.5 * step
    if is_inside.mean() >= 0.5 or not is_inside.any():
        return mask
    cut = mask.copy()
    cut[mask] = is_inside
    return cut


def _inner_point(patch: Patch) -> np.ndarray:
    """The mask's centre or, where that lies outside it, its nearest voxel."""
    assert patch.mask is not None
    if patch.mask[*patch.centre.round().astype(int)]:
        return patch.volume.to_patient(patch.centre)
    voxels = patch.volume.to_patient(np.argwhere(patch.mask))
    return voxels[np.linalg.norm(voxels - patch.volume.to_patient(patch.centre), axis=1).argmin()]


def _lobe(labels: Volume | None, patch: Patch) -> int:
    """The commonest label in and next to the lesion, since some tools leave a hole for it."""
    assert labels is not None
    near = labels.array[box_of(patch)][ndimage.binary_dilation(patch.mask, iterations=3)]
    return int(np.bincount(near[near > 0], minlength=1).argmax())
