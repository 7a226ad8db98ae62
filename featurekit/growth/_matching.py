"""Which nodule of one scan is which of the other, and what lies where one was not found."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from featurekit._core.diameter import around_point
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch, largest_piece
from featurekit._core.volumes import Volume
from featurekit.detection import Searched
from featurekit.growth._registration import Alignment, Place
from featurekit.preprocessing import Sizes, measure, measure_by_density, outlined_patch

_SURE_MM, _UNSURE_MM = 3, 6  # How far off a place may be, beyond the nodule's radius.
_SMALLEST_MM3 = 8  # A ball of 2.5 mm. Anything smaller cannot be told from a vessel.
_FAINTEST_HU = -750  # Of a nodule's core.
_ALIKE = 2  # A factor of volume within which two things at one place are surely one nodule.
_VESSEL_RATIO = 2.0  # Of its length to its width, from which something dense is a vessel.


class Seen(Enum):
    """What a scan shows at a nodule's place."""

    FOUND = "it was listed"
    MEASURED = "it was not listed, but is there"
    FAINTLY = "it could be measured only under the other scan's outline"
    NOTHING = "there is lung, or a vessel"
    HIDDEN = "its place is too dense to show it"
    OUT_OF_VIEW = "its place is out of view"


@dataclass(frozen=True, eq=False)
class Sighting:
    """A nodule's place in one scan. If it is there, ``patch`` has it with its mask.

    ``number`` is its place among the scan's findings. ``is_sure`` is that of a `Place`.
    """

    seen: Seen
    point: np.ndarray
    patch: Patch | None = None
    number: int | None = None
    is_doubtful: bool = False
    is_sure: bool = True

    def sizes(self) -> Sizes:
        assert self.patch is not None
        return measure_by_density(ArrayLesion(self.patch))


@dataclass(frozen=True, eq=False)
class Track:
    """One nodule in both scans."""

    earlier: Sighting
    later: Sighting


def tracks_of(
    earlier: Searched,
    later: Searched,
    alignment: Alignment,
    outliner: str,
    known: dict[int, int] | None = None,
) -> list[Track]:
    """Every finding of either scan, with what the other shows of it.

    ``known`` has, by number, the earlier finding of each later one, if that has been settled.
    """
    before, now = _found(earlier), _found(later)
    places = [alignment.in_earlier(each.point) for each in now]
    partners = _assigned(before, now, places) if known is None else known
    tracks = []
    for number, (sighting, place) in enumerate(zip(now, places, strict=True)):
        if number in partners:
            tracks.append(Track(before[partners[number]], sighting))
        else:
            taken = [track.earlier for track in tracks] + before
            tracks.append(Track(_look(earlier.scan, place, sighting, taken, outliner), sighting))
    for number, sighting in enumerate(before):
        if number not in partners.values():
            place, taken = alignment.in_later(sighting.point), [track.later for track in tracks]
            tracks.append(Track(sighting, _look(later.scan, place, sighting, taken, outliner)))
    return tracks


def _found(searched: Searched) -> list[Sighting]:
    return [
        Sighting(Seen.FOUND, finding.point, finding.patch, number, finding.is_doubtful)
        for number, finding in enumerate(searched.findings)
    ]


def _radius(sighting: Sighting) -> float:
    return float(np.cbrt(sighting.sizes().volume_mm3 * 3 / (4 * np.pi)))


def _slack(place: Place) -> float:
    return _SURE_MM if place.is_sure else _UNSURE_MM


def _assigned(before: list[Sighting], now: list[Sighting], places: list[Place]) -> dict[int, int]:
    """The pairs that are nearest in all. None is further apart than its larger radius allows."""
    if not before or not now:
        return {}
    points = np.array([each.point for each in before])
    distances = np.array([np.linalg.norm(points - place.point, axis=1) for place in places])
    reaches = np.maximum.outer(list(map(_radius, now)), list(map(_radius, before)))
    reaches += np.array(list(map(_slack, places)))[:, None]
    costs = np.minimum(distances / reaches, 1)
    rows, columns = linear_sum_assignment(costs)
    is_near = costs[rows, columns] < 1
    return dict(zip(rows[is_near].tolist(), columns[is_near].tolist(), strict=True))


def _look(
    scan: Volume, place: Place, nodule: Sighting, taken: list[Sighting], outliner: str
) -> Sighting:
    """What a scan shows at the place of another scan's nodule."""
    nothing = Sighting(Seen.NOTHING, place.point, is_sure=place.is_sure)
    index, last = scan.to_index(place.point), np.subtract(scan.array.shape, 1)
    if np.any(index < 0) or np.any(index > last):
        return replace(nothing, seen=Seen.OUT_OF_VIEW)
    lesion = ArrayLesion(around_point(scan, index))
    if np.median(lesion.patch().volume.array) <= -1020:  # Outside the reconstructed circle.
        return replace(nothing, seen=Seen.OUT_OF_VIEW)
    others = [other.patch for other in taken if other.patch]
    if not lesion.shows_nothing:
        patch = outlined_patch(lesion, outliner)
        is_doubtful = measure(lesion, outliner).is_doubtful
        there = replace(nothing, seen=Seen.MEASURED, point=patch.inner_point(), patch=patch)
        is_taken = any(_holds(other, there.point) for other in others)
        if not is_taken and _is_same_nodule(there, nodule, place, is_doubtful):
            return replace(there, is_doubtful=is_doubtful)
        is_larger = _radius(there) > _radius(nodule) + _slack(place)
        if _holds(patch, place.point) and (is_taken or is_larger):
            return replace(nothing, seen=Seen.HIDDEN)

    # What the outliner cannot make out may be there all the same, as a faint patch or a vessel is.
    there = replace(nothing, seen=Seen.FAINTLY, patch=_with_mask_of(nodule, lesion.patch()))
    is_taken = any(_holds(other, place.point) for other in others)
    is_there = not is_taken and there.sizes().excess_mg > nodule.sizes().excess_mg / _ALIKE
    return there if is_there else nothing


def _is_same_nodule(there: Sighting, nodule: Sighting, place: Place, is_doubtful: bool) -> bool:
    sizes = there.sizes()
    if sizes.volume_mm3 < _SMALLEST_MM3 or sizes.core_hu < _FAINTEST_HU:
        return False
    if np.linalg.norm(there.point - place.point) > _radius(nodule) / 2 + _slack(place):
        return False
    is_alike = 1 / _ALIKE < sizes.volume_mm3 / nodule.sizes().volume_mm3 < _ALIKE
    return is_alike or not (is_doubtful or _is_vessel(there))


def _with_mask_of(nodule: Sighting, patch: Patch) -> Patch:
    """Another scan's patch, with the nodule's mask laid about its centre."""
    source = nodule.patch
    assert source is not None and source.mask is not None
    indices = source.volume.to_index(nodule.point + patch.offsets()[..., ::-1])
    mask = ndimage.map_coordinates(source.mask, np.moveaxis(indices, -1, 0), order=0)
    mask[*patch.centre.round().astype(int)] = True
    return replace(patch, mask=largest_piece(mask), is_outline=True)


def _holds(patch: Patch, point: np.ndarray) -> bool:
    index = patch.volume.to_index(point).round().astype(int)
    mask = np.asarray(patch.mask)
    return bool(index.min() >= 0 and (index < mask.shape).all() and mask[*index])


def _is_vessel(sighting: Sighting) -> bool:
    """Whether what is dense there runs on in one direction, well beyond its outline."""
    assert sighting.patch is not None
    reach = 2 * _radius(sighting) + 4
    steps = np.linspace(-reach, reach, 21)
    offsets = np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), axis=-1)
    hu = ndimage.gaussian_filter(sighting.patch.sample(offsets), 0.6)
    distances = np.linalg.norm(offsets, axis=-1)
    lung, core = np.percentile(hu, 30), hu[distances < reach / 4].max()
    pieces, _ = ndimage.label((hu > lung + 0.4 * (core - lung)) & (distances < reach))
    numbers = pieces[(distances < reach / 4) & (pieces > 0)]
    if not numbers.size:
        return False
    own = offsets[pieces == np.bincount(numbers).argmax()]
    _, width, length = np.sqrt(np.linalg.eigvalsh(own.T @ own / len(own)).clip(1e-6))
    return bool(length > _VESSEL_RATIO * width or length > 0.4 * reach)
