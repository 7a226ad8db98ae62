"""From the best candidates of a scan to its findings: each lesion once, with its outline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.cells import as_numbers
from featurekit._core.diameter import around_point
from featurekit._core.lesions import POINT
from featurekit._core.patches import Patch, largest_piece
from featurekit._core.presence import NOTHING_THERE
from featurekit._core.volumes import Volume
from featurekit.datasets import Visit
from featurekit.detection._chest import Chest
from featurekit.detection._detector import LISTED
from featurekit.detection._grids import values_at
from featurekit.detection._studies import Opened
from featurekit.detection._views import draw_views
from featurekit.models import lesion_flags, may_be_no_nodule
from featurekit.preprocessing import outlined_patch, shipped_outliner

_JOINED = 0.12  # The share of an outline's surface at which another one is the same lesion.
_FRINGE = 0.5  # A part of a mass is thin if it is narrower than this share of its radius.


@dataclass(frozen=True, eq=False)
class Finding:
    """An outlined candidate. ``point`` lies in its mask, which is ``mask`` in the scan's ``box``.

    ``side`` and ``third`` are empty where they are unsure. ``lobe`` is its label in the user's mask
    of lobes, or 0. ``picture`` is a JPEG, and ``patch`` is kept only until it has been scored.
    ``checksum`` is empty for the user's own mask, and ``is_given`` says that a table gave it.
    """

    point: np.ndarray
    side: str
    third: str
    lobe: int
    box: tuple[slice, ...]
    mask: np.ndarray
    checksum: str
    picture: bytes | None
    patch: Patch | None
    score: float = np.nan
    is_doubtful: bool = False
    is_given: bool = False

    @property
    def is_listed(self) -> bool:
        return self.is_given or self.score >= LISTED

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
    findings = []
    for number, (box, (score, is_doubtful)) in enumerate(
        zip(ndimage.find_objects(numbers), lesions, strict=True), 1
    ):
        finding = _finding(opened, box, numbers[box] == number, is_outline=True)
        findings.append(replace(finding, score=score, is_doubtful=is_doubtful))
    return sorted(findings, key=lambda finding: -finding.score)


def given_findings(opened: Opened, visit: Visit, outliner: str) -> list[Finding]:
    """The findings that a table gives, in its order. A point without a mask is outlined."""
    assert visit.lesions is not None and visit.rows is not None
    scan, rows, findings = opened.scan, visit.rows, []
    scores = as_numbers(rows.get("nodule_score", pd.Series("", rows.index)))
    flags = lesion_flags(visit.lesions, rows, [[] for _ in visit.lesions], outliner)
    for number, lesion, score, doubts in zip(rows.index, visit.lesions, scores, flags, strict=True):
        if lesion.shows_nothing:
            raise ValueError(f"in row {number} of its table there is {NOTHING_THERE}")
        patch = outlined_patch(lesion, outliner)
        # By position, since a series with uneven slices may have been put on another grid.
        points = patch.volume.to_patient(np.argwhere(np.asarray(patch.mask)))
        voxels = scan.to_index(points).round().astype(int).clip(0, np.subtract(scan.array.shape, 1))
        first = voxels.min(axis=0)
        mask = np.zeros(np.ptp(voxels, axis=0) + 1, bool)
        mask[*(voxels - first).T] = True
        box = tuple(map(slice, first.tolist(), (first + mask.shape).tolist()))
        finding = _finding(opened, box, mask, patch.is_outline)
        is_doubtful = may_be_no_nodule() in doubts
        findings.append(replace(finding, score=score, is_doubtful=is_doubtful, is_given=True))
    return findings


def _finding(opened: Opened, box: tuple[slice, ...], mask: np.ndarray, is_outline: bool) -> Finding:
    scan, chest = opened.scan, opened.chest
    indices = np.argwhere(mask) + [side.start for side in box]
    patch = replace(Patch.around_voxels(scan, indices), is_outline=is_outline)
    point, voxels = patch.inner_point(), scan.to_patient(indices)
    return Finding(
        point=point,
        side=chest.side(voxels[:: len(voxels) // 1000 + 1]),
        third=chest.third(point),
        lobe=_lobe(opened.labels, patch) if opened.has_lobes else 0,
        box=box,
        mask=mask,
        checksum=patch.mask_checksum() if is_outline else "",
        picture=None if opened.series.listed.has_text else draw_views(patch, chest),
        patch=patch,
    )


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
        found, taken = shipped_outliner(outliner)(patch), numbers[patch.box]
        mask = _within_lungs(found.mask, patch, chest, row["radius"])
        if row["is_mass"]:
            mask = _without_fringes(mask, patch, chest)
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


def _without_fringes(mask: np.ndarray, patch: Patch, chest: Chest) -> np.ndarray:
    """A mass's outline, less the thin sheets in which it spreads along the wall beside it."""
    widest_radius = np.sqrt(mask.sum(axis=(1, 2)).max() / np.pi)
    side = 2 * round(_FRINGE * widest_radius / 2) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    thick = [cv2.morphologyEx(plane.astype(np.uint8), cv2.MORPH_OPEN, disc) for plane in mask]
    is_thin = mask & (np.array(thick) == 0)
    indices = chest.fine.to_index(patch.volume.to_patient(np.argwhere(is_thin)))
    kept = mask.copy()
    kept[is_thin] = values_at(chest.depth, 2, indices) > 0
    return kept


def _lobe(labels: Volume | None, patch: Patch) -> int:
    """The commonest label in and next to the lesion, since some tools leave a hole for it."""
    assert labels is not None
    near = labels.array[patch.box][ndimage.binary_dilation(patch.mask, iterations=3)]
    return int(np.bincount(near[near > 0], minlength=1).argmax())
