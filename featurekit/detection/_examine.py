"""One scan, from its files to its outlined findings. This is what a worker does."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.diameter import around_point
from featurekit._core.messages import collecting
from featurekit._core.patches import Patch, largest_piece
from featurekit._core.volumes import Volume
from featurekit.datasets import ListedScan, describe_empty_marks
from featurekit.detection._chest import Chest, NoLungs, values_at
from featurekit.detection._detector import LISTED, NoduleDetector
from featurekit.detection._marks import POINT, Marks
from featurekit.detection._outline import box_of
from featurekit.detection._views import draw_views
from featurekit.preprocessing import shipped_outliner

_MOST_LISTED, _MOST_LESSER, _LEAST_SHOWN = 100, 5, 0.05


@dataclass(frozen=True, eq=False)
class Finding:
    """An outlined candidate. ``point`` lies in its mask, which is ``mask`` in the scan's ``box``.

    ``picture`` is a JPEG, and ``patch`` is kept only until the finding has been scored.
    """

    point: np.ndarray
    score: float
    place: str
    is_doubtful: bool
    box: tuple[slice, ...]
    mask: np.ndarray
    picture: bytes | None
    patch: Patch | None


@dataclass(frozen=True, eq=False)
class Examined:
    """What one scan gave. ``candidates`` are its findings and all weaker ones, for a FROC curve.

    ``empty_marks`` is a sentence on the marks at which the scan shows nothing.
    """

    status: str
    note: str = ""
    findings: list[Finding] = field(default_factory=list)
    candidates: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=[*POINT, "nodule_score"])
    )
    empty_marks: str = ""
    shape: tuple[int, ...] = ()
    affine: np.ndarray | None = None

    def labels(self) -> Volume:
        """A label image on the scan's grid, in which each finding has its number."""
        assert self.affine is not None
        array = np.zeros(self.shape, np.uint8)
        for number, finding in enumerate(self.findings, 1):
            array[finding.box][finding.mask] = number
        return Volume(array, self.affine)

    def without_patches(self) -> "Examined":
        return replace(self, findings=[replace(finding, patch=None) for finding in self.findings])


def examine(listed: ListedScan, detector: NoduleDetector, marks: Marks) -> Examined:
    """Find and outline. A scan that cannot be used gives the reason, and raises nothing."""
    try:
        with collecting(quiet=True) as messages:
            scan = listed.read()
    except (ValueError, OSError) as error:
        return Examined("failed", str(error).removeprefix(f"cannot read {listed.path}: "))
    grid: Any = {"shape": scan.array.shape, "affine": scan.affine}
    try:
        chest = Chest.of(scan)
        ranked = detector.rank(detector.candidates(scan, chest))
    except NoLungs as error:
        return Examined("no lungs", str(error), **grid)
    except MemoryError:
        return Examined("failed", "there is not enough memory for it", **grid)

    is_listed = ranked["nodule_score"] >= LISTED
    count = min(is_listed.sum(), _MOST_LISTED) + _MOST_LESSER
    outlined = ranked[:count].query("nodule_score >= @_LEAST_SHOWN")
    findings = sorted(
        _findings(scan, chest, outlined, not listed.has_text), key=lambda each: -each.score
    )
    rows = pd.DataFrame(
        [[*each.point, each.score] for each in findings], columns=[*POINT, "nodule_score"]
    )
    doubts = [*chest.doubts, *(message.text.rstrip(".") for message in messages)]
    if is_listed.sum() > count:
        doubts.append(
            f"it has {is_listed.sum():,} findings or more, of which the first {count} were outlined"
        )
    candidates = pd.concat([rows, ranked[len(outlined) :][list(rows)]], ignore_index=True)
    status, empty_marks = "limited" if doubts else "ok", describe_empty_marks(scan, marks.nodules)
    return Examined(status, "; ".join(doubts), findings, candidates, empty_marks, **grid)


def _findings(scan: Volume, chest: Chest, ranked: pd.DataFrame, draw: bool) -> Iterator[Finding]:
    """A listed mass is outlined first.

    A candidate that lies mostly in an outline is part of that.
    """
    taken = np.zeros(scan.array.shape, bool)
    is_first = ranked["is_mass"] & (ranked["nodule_score"] >= LISTED)
    for row in pd.concat([ranked[is_first], ranked[~is_first]]).to_dict("records"):
        centre = scan.to_index([row[axis] for axis in POINT]).clip(0, np.subtract(taken.shape, 1))
        patch = around_point(scan, centre)
        if patch.field_mm < 3 * row["radius"]:
            patch = Patch.around(scan, centre, width_mm=3 * row["radius"])
        found = shipped_outliner()(patch)
        mask = _within_lungs(found.mask, patch, chest, row["radius"])
        own = mask & ~taken[box_of(patch)]
        if own.sum() <= mask.sum() / 2:
            continue
        whole = np.zeros(taken.shape, bool)
        whole[box_of(patch)] = largest_piece(own)
        taken[box_of(patch)] |= whole[box_of(patch)]
        patch = Patch.around(scan, mask=whole)
        assert patch.mask is not None
        point = _inner_point(patch)
        (box,) = ndimage.find_objects(whole.view(np.uint8))
        picture = draw_views(patch, chest) if draw else None
        yield Finding(
            point,
            row["nodule_score"],
            chest.place(point),
            found.is_doubtful,
            box,
            whole[box].copy(),
            picture,
            patch,
        )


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
