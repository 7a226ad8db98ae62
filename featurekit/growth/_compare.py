"""One pair of scans, from their files to each nodule's change. This is what a worker does."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.devices import NO_MEMORY, suppress_out_of_memory
from featurekit._core.lesions import CHECKSUM, POINT, ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.datasets import ListedScan, Visit
from featurekit.detection import NoduleDetector, Searched, search_visit
from featurekit.growth._change import GROWTH, Change, volume_error
from featurekit.growth._matching import Seen, Sighting, Track, tracks_of
from featurekit.growth._pairs import Pair
from featurekit.growth._pictures import Pictures, draw_track
from featurekit.growth._registration import SAME_VESSELS, Alignment
from featurekit.models import MEASURES, lesion_measures
from featurekit.preprocessing import NO_NODULE

#: The statuses of a nodule, in the order in which they are shown.
STATUSES = ("grown", "new", "uncertain", "shrunk", "gone", "stable")
CHANGES = ("change", "change_low", "change_high")
DOUBLINGS = ("doubling_days", "doubling_days_low", "doubling_days_high")
_OF_A_SCAN = (*POINT, "slice", *MEASURES, CHECKSUM)
_LEAST_AGREEMENT = 1 / 3  # Of a change of volume, the share that the densities must show.
_LIKE_SLICES_MM = 1.0  # Slices that differ by more than this blur a nodule differently.
COLUMNS = (
    *("lesion", *POINT, "status", *CHANGES, *DOUBLINGS, "days", "mass_change", "side"),
    *_OF_A_SCAN[len(POINT) :],
    *(f"earlier_{name}" for name in _OF_A_SCAN),
    *("found_in", "note"),
)


@dataclass(frozen=True, eq=False)
class Labels:
    """The masks of a scan's nodules: for each one's number, its voxels' flat indices."""

    listed: ListedScan
    shape: tuple[int, ...]
    affine: np.ndarray
    voxels: dict[int, np.ndarray]

    @classmethod
    def of(cls, searched: Searched, sightings: list[Sighting]) -> "Labels":
        shape, voxels = searched.scan.array.shape, {}
        for number, sighting in enumerate(sightings, 1):
            if sighting.patch:
                indices = np.argwhere(np.asarray(sighting.patch.mask)) + sighting.patch.start
                voxels[number] = np.ravel_multi_index(tuple(indices.T), shape)
        return cls(searched.listed, shape, searched.scan.affine, voxels)

    def volume(self) -> Volume:
        """A label image, with the grid and the order of axes of the scan's own files."""
        array = np.zeros(self.shape, np.min_scalar_type(max(self.voxels, default=0)))
        for number, voxels in self.voxels.items():
            array.flat[voxels] = number
        return self.listed.in_file_order(Volume(array, self.affine))


@dataclass(frozen=True, eq=False)
class Compared:
    """What one pair gave. ``rows`` and ``pictures`` have its nodules, in the labels' order."""

    status: str
    note: str = ""
    likeness: float = np.nan
    rows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS))
    pictures: list[Pictures] = field(default_factory=list)
    earlier: Labels | None = None
    later: Labels | None = None


def compare_pair(pair: Pair, detector: NoduleDetector) -> Compared:
    """A pair that cannot be compared gives the reason, and raises nothing."""
    if pair.fault or pair.earlier is None or pair.later is None:
        return Compared("failed", pair.fault)
    with suppress_out_of_memory():
        searched = []
        for which, visit in {"earlier": pair.earlier, "later": pair.later}.items():
            try:
                searched.append(search_visit(visit, detector))
            except (ValueError, OSError) as error:
                return Compared("failed", f"the {which} scan: {error}")
        return compare_searched(pair, searched[0], searched[1], detector.outliner)
    return Compared("failed", NO_MEMORY)


def compare_searched(pair: Pair, earlier: Searched, later: Searched, outliner: str) -> Compared:
    alignment = Alignment.of(earlier, later)
    likeness = round(alignment.likeness, 2)
    if likeness < SAME_VESSELS:
        note = (
            f"the scans do not look like one person's: the vessels of their lungs correlate by "
            f"{likeness:.2f}, and {SAME_VESSELS} is needed. Surgery, widespread disease or a "
            "mirrored scan can cause this too"
        )
        return Compared("refused", note, likeness)

    known = _known_partners(pair.earlier, pair.later) if pair.are_matched else None
    tracks = tracks_of(earlier, later, alignment, outliner, known)
    rows = [_row(track, earlier, later, pair.days) for track in tracks]
    order = sorted(range(len(rows)), key=lambda place: _rank(rows[place]))
    tracks, rows = [tracks[place] for place in order], [rows[place] for place in order]
    for number, (track, row) in enumerate(zip(tracks, rows, strict=True), 1):
        row["lesion"] = _given_name(track, pair) if pair.are_matched else number
    limits = list(_limits(earlier, later, pair.days))
    return Compared(
        status="limited" if limits else "ok",
        note="; ".join(limits),
        likeness=likeness,
        rows=pd.DataFrame(rows, columns=COLUMNS),
        pictures=[draw_track(*each, earlier, later) for each in zip(tracks, rows, strict=True)],
        earlier=Labels.of(earlier, [track.earlier for track in tracks]),
        later=Labels.of(later, [track.later for track in tracks]),
    )


def _names(visit: Visit | None) -> list[str]:
    return [] if visit is None or visit.rows is None else list(visit.rows.get("lesion", []))


def _known_partners(earlier: Visit | None, later: Visit | None) -> dict[int, int]:
    numbers = {name: number for number, name in enumerate(_names(earlier))}
    return {number: numbers[name] for number, name in enumerate(_names(later)) if name in numbers}


def _given_name(track: Track, pair: Pair) -> str:
    if track.later.number is not None:
        return _names(pair.later)[track.later.number]
    assert track.earlier.number is not None
    return _names(pair.earlier)[track.earlier.number]


def _rank(row: dict[str, Any]) -> tuple[int, float]:
    """By status, and then the largest first."""
    volume = row["volume_mm3" if "volume_mm3" in row else "earlier_volume_mm3"]
    return STATUSES.index(row["status"]), -volume


def _limits(earlier: Searched, later: Searched, days: float) -> Iterator[str]:
    for which, searched in {"earlier": earlier, "later": later}.items():
        if searched.limits:
            yield f"the {which} scan: {searched.limits}"
    before_mm, now_mm = earlier.scan.spacing[0], later.scan.spacing[0]
    if round(abs(now_mm - before_mm), 2) > _LIKE_SLICES_MM:
        yield (
            f"the slices are {before_mm:.3g} mm thick in the earlier scan and {now_mm:.3g} mm in "
            "the later, which can make an unchanged nodule read larger or smaller"
        )
    if earlier.listed.is_of_another_patient(later.listed):
        yield "their headers give two patients' ids, though the lungs look like one person's"
    if later.listed.day() < earlier.listed.day():
        yield "by its header the later scan is the older. If so, what has grown has really shrunk"
    if not days:
        yield "both scans are of one day, so there is no doubling time"


def _row(track: Track, earlier: Searched, later: Searched, days: float) -> dict[str, Any]:
    before, now = _measures(track.earlier, earlier), _measures(track.later, later)
    row = now | {f"earlier_{name}": value for name, value in before.items()}
    if track.later.number is None:
        row |= {"found_in": "earlier", "side": earlier.findings[track.earlier.number or 0].side}
    else:
        row["found_in"] = "later" if track.earlier.number is None else "both"
        row["side"] = later.findings[track.later.number].side

    doubts, notes = list(_doubts(track, earlier, later)), []
    if track.earlier.patch and track.later.patch:
        change = _change(track, {before["texture"], now["texture"]} != {"solid"}, days)
        row |= zip(CHANGES, np.round(change.relative(), 3), strict=True)
        row |= zip(DOUBLINGS, np.round(change.doubling_days()), strict=True)
        masses = track.earlier.sizes().mass_mg, track.later.sizes().mass_mg
        row["mass_change"] = round(masses[1] / masses[0] - 1, 3)
        status = change.status
        if status in ("grown", "shrunk"):
            doubts += _doubts_of_change(track, change)
        elif row["mass_change"] > max(GROWTH, change.limit):
            notes.append(
                f"it has become denser, and its mass has grown by {row['mass_change']:.0%}"
            )
        if status == "uncertain":
            notes.append(
                f"a growth of under {change.limit:.0%} is within the error of measuring it"
            )
        if before["volume_from"] != now["volume_from"]:
            notes.append("only one mask is your own, so the change is by density under both")
    else:
        status = "new" if track.later.patch else "gone"
    if doubts:
        status = "uncertain"
        row |= dict.fromkeys(DOUBLINGS, np.nan)
    return row | {"status": status, "days": days, "note": "; ".join([*doubts, *notes])}


def _measures(sighting: Sighting, searched: Searched) -> dict[str, Any]:
    """The columns of one scan. A place that is out of view has none, not even a point."""
    if sighting.seen is Seen.OUT_OF_VIEW:
        return {}
    row: dict[str, Any] = dict(zip(POINT, sighting.point.round(2), strict=True))
    row["slice"] = searched.listed.slice_at(sighting.point)[0]
    if sighting.patch:
        (measures,) = lesion_measures([ArrayLesion(sighting.patch)]).to_dict("records")
        row |= {name: measures[name] for name in MEASURES}
        row[CHECKSUM] = sighting.patch.mask_checksum() if sighting.patch.is_outline else ""
    return row


def _change(track: Track, is_subsolid: bool, days: float) -> Change:
    """By the masks' own volumes if the user drew both, and otherwise by density."""
    volume_from = "mask" if _are_both_drawn(track) else "density"
    volumes, errors = [], []
    for sighting in (track.earlier, track.later):
        assert sighting.patch is not None
        sizes = sighting.sizes()
        volumes.append(_mask_volume(sighting.patch) if volume_from == "mask" else sizes.volume_mm3)
        error = volume_error(
            sizes.mean_diameter_mm,
            sighting.patch.volume.spacing[0],
            attached_share=sizes.attached_share,
            is_subsolid=is_subsolid,
            volume_from=volume_from,
        )
        errors.append(error)
    return Change(volumes[1] / volumes[0], float(np.linalg.norm(errors)), days)


def _are_both_drawn(track: Track) -> bool:
    return all(each.patch and not each.patch.is_outline for each in (track.earlier, track.later))


def _mask_volume(patch: Patch) -> float:
    return float(np.sum(np.asarray(patch.mask)) * np.prod(patch.volume.spacing))


def _doubts_of_change(track: Track, change: Change) -> Iterator[str]:
    """A faint nodule's volume rests on its contrast, which is easily misjudged."""
    for which, sighting in {"earlier": track.earlier, "later": track.later}.items():
        if sighting.seen is Seen.FAINTLY:
            yield f"in the {which} scan {sighting.seen.value}"
    ratio = track.later.sizes().excess_mg / track.earlier.sizes().excess_mg
    if not _are_both_drawn(track) and np.log(ratio) / np.log(change.ratio) < _LEAST_AGREEMENT:
        yield (
            f"its volume reads {change.ratio - 1:+.0%}, but the mass that it adds to the lung "
            f"there has changed by only {ratio - 1:+.0%}"
        )


def _doubts(track: Track, earlier: Searched, later: Searched) -> Iterator[str]:
    """Each reason for which no status can be given, whatever the measures say."""
    if track.earlier.is_doubtful or track.later.is_doubtful:
        yield NO_NODULE
    sides = {
        "earlier": (track.earlier, track.later, earlier),
        "later": (track.later, track.earlier, later),
    }
    for which, (sighting, other, searched) in sides.items():
        thickness = searched.scan.spacing[0]
        if sighting.patch and sighting.patch.is_cut_off():
            yield f"it reaches the edge of the {which} scan"
        elif sighting.seen in (Seen.HIDDEN, Seen.OUT_OF_VIEW):
            yield f"in the {which} scan {sighting.seen.value}"
        elif sighting.seen is not Seen.FOUND and not sighting.is_sure:
            yield f"its place in the {which} scan is unsure, since the vessels there do not match"
        elif sighting.seen is Seen.NOTHING and other.sizes().mean_diameter_mm < 1.2 * thickness:
            yield f"the {which} scan's slices of {thickness:.3g} mm may not show so small a nodule"
