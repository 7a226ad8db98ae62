"""From a manifest, a tree or a file to a checked dataset of lesions."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.cache import Cache, Memory
from featurekit._core.files import WriteError
from featurekit._core.images import Images
from featurekit._core.lesions import CHECKSUM
from featurekit._core.messages import Message, collecting, keeps_messages, note, tell_by_row, warn
from featurekit._core.parallel import attempts
from featurekit._core.progress import progress
from featurekit._core.text import counted
from featurekit.datasets._columns.locations import has_points_or_boxes
from featurekit.datasets._columns.names import name_key, role_of
from featurekit.datasets._columns.options import TableOptions
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.read import Unreadable, reason_for
from featurekit.datasets._lesions.cutting import Target
from featurekit.datasets._lesions.files import Cut, FileLesion, Source, open_cuts
from featurekit.datasets._lesions.location import Location
from featurekit.datasets._lesions.misreadings import describe_misses
from featurekit.datasets._scans.scan import Scan, decodable_at_once
from featurekit.datasets._sources.collection import Collection, collect
from featurekit.datasets._sources.request import Request
from featurekit.tables import Given, as_source, is_table

Row = dict[str, Any]
_SAME_PLACE_MM = 2.5
_READERS_APART_MM = 10  # How far apart two readers may mark one lesion.
_READER = re.compile(r"(reader|radiologist|rad|rater|annotator|observer)(id|no|nr|name)?")


@dataclass(frozen=True)
class _Entry:
    """One lesion, as its source lists it."""

    place: int  # Among all of the source's lesions.
    number: int  # Of its row in the manifest. It is 0 without one.
    row: Row

    @property
    def name(self) -> str:
        return f"row {self.number}" if self.number else f"lesion {self.place + 1}"


@dataclass(frozen=True)
class _ListedScan:
    scan: Scan
    paths: tuple[Path, ...]
    pixel_mm: tuple[float, ...]
    entries: list[_Entry]

    def source(self, window: Window, cache: Cache) -> Source:
        targets = tuple(_target(entry.row) for entry in self.entries)
        return Source(self.paths, window, self.pixel_mm, targets, self.scan.files[0].scale, cache)


@dataclass(frozen=True)
class _Loaded:
    entry: _Entry
    cut: Cut
    image: FileLesion
    messages: list[Message]


@keeps_messages
def load_lesions(
    source: Given, *, window: Window = LUNG_WINDOW, memory: Memory = None, **options: Any
) -> Dataset:
    """Find and check a collection of lesions. Estimators take its ``images`` as they do slices.

    Parameters
    ----------
    source : path or DataFrame
        A manifest that locates each lesion in its scan or picture by a mask, a point or a box; or
        any source of `load_images` whose files are small crops, each with a lesion at its centre.
    window : (float, float)
        For pictures without Hounsfield units: the centre and width that their grey levels show.
    memory : path or joblib.Memory, optional
        Where to cache what was found in each scan, under a hash of its files' bytes. An unchanged
        scan is then decoded only when its pixels are needed.
    class_map, skip_bad, labelled, label, group, join, on, header_row, decimal, ask
        As for `load_images`.
    **options
        The keywords from ``class_map`` to ``ask``, above.

    Returns
    -------
    Dataset
        ``rows`` has a ``lesion`` column, and ``slice`` is the one through the lesion's centre. Its
        ``messages`` say what was assumed, and which points lie in plain lung or air.
    """
    window = check_window(window)
    collection = collect(source, Request(for_lesions=True, **options))
    loaded = list(_cut_all(collection, window, open_cuts(memory)))
    collection.check(bool(loaded))
    _tell_of(loaded)

    loaded.sort(key=lambda lesion: lesion.entry.place)
    rows = pd.DataFrame([lesion.entry.row for lesion in loaded])
    targets = [_target(lesion.entry.row) for lesion in loaded]
    are_numbered = "lesion" not in rows
    if are_numbered:
        rows["lesion"] = (rows.groupby("path").cumcount() + 1).astype(str)
    return collection.dataset(
        rows,
        Images(lesion.image for lesion in loaded),
        {"unit": "lesion", "window": window},
        located=any(target.mask or target.location.is_given for target in targets),
        numbered_lesions=are_numbered,
    )


def lesion_locators(source: Given, **layout: Any) -> set[str]:
    """Tell how a manifest locates its lesions, without opening any image.

    Parameters
    ----------
    source : path or DataFrame
        The manifest, or any other source of `load_lesions`.
    **layout
        The table's ``header_row`` and ``decimal``, as for `read_features`.

    Returns
    -------
    set of str
        ``"point"`` if it has points or boxes, and ``"mask"`` if every row has one. The set is empty
        for any other source.
    """
    path = as_source(source)
    if not is_table(path) or (isinstance(path, Path) and not path.exists()):
        return set()
    with collecting(quiet=True):  # The loader will say the same.
        table = TableOptions(**layout).read_text(path)
    locators = set()
    if has_points_or_boxes(table.columns):
        locators.add("point")
    if any(role_of(name) == "mask" and all(cells) for name, cells in table.items()):
        locators.add("mask")
    return locators


def _cut_all(collection: Collection, window: Window, cache: Cache) -> Iterator[_Loaded]:
    """Each lesion that can be used. A scan is decoded once for all of its lesions."""
    scans = _by_scan(collection)
    sources = [listed.source(window, cache) for listed in scans]
    at_once = decodable_at_once(listed.scan.files for listed in scans)
    outcomes = attempts(Source.cuts, sources, at_most=at_once)
    for listed, source in zip(progress(scans, "Reading scans"), sources, strict=True):
        scan, entries = listed.scan, listed.entries
        try:
            cuts = next(outcomes).result()
        except WriteError:  # The fault is not the scan's.
            raise
        except (Unreadable, OSError) as error:
            collection.finder.bad[str(scan.path)] = reason_for(error)
            continue

        has_text = any(file.header.has_text for file in scan.files)
        earlier: dict[int, _Loaded] = {}
        for target, (entry, cut) in enumerate(zip(entries, cuts, strict=True)):
            try:
                if isinstance(cut, str):
                    raise ValueError(cut)
                messages = cut.messages + _check_not_repeated(cut, entry.row, earlier)
            except ValueError as error:
                where = f"{scan.path} (row {entry.number})" if entry.number else str(scan.path)
                collection.finder.bad[where] = str(error)
                continue
            entry.row.update(path=str(scan.path), slice=cut.slice_number)
            entry.row.update(scan.files[0].header.acquisition)
            earlier[target] = _Loaded(entry, cut, FileLesion(cut, source, has_text), messages)
            yield earlier[target]


def _tell_of(loaded: list[_Loaded]) -> None:
    """Say what reading the lesions gave to tell, what was assumed, and which points miss."""
    tell_by_row((lesion.entry.number, message) for lesion in loaded for message in lesion.messages)
    overruled = Message(
        "point_overruled",
        "warning",
        "A point lies outside its mask, which overrules it. To use the point, clear the mask.",
    )
    tell_by_row((each.entry.number, overruled) for each in loaded if each.cut.is_point_overruled)

    assumptions = Counter(what for lesion in loaded for what in lesion.cut.assumed)
    for what, count in sorted(assumptions.items()):
        note("assumed_for_lesions", f"For {counted(count, 'lesion')} it was assumed that {what}.")

    misses = {
        each.entry.name: each.cut.better_readings for each in loaded if each.cut.shows_nothing
    }
    if misses:
        warn("points_miss", describe_misses(misses, len(loaded)))


def _check_not_repeated(cut: Cut, row: Row, earlier: dict[int, _Loaded]) -> list[Message]:
    """Refuse a row that gives an earlier lesion of its scan again. In doubt, return a note.

    ``earlier`` has those lesions by their places among the scan's targets.
    """
    name = row.get("lesion")
    repeated = [
        each.entry for each in earlier.values() if name and each.entry.row["lesion"] == name
    ]
    near = [
        other.entry
        for target, other in earlier.items()
        if target in cut.covers
        or math.dist(cut.centre, other.cut.centre) < _same_place_mm(row, other.entry.row)
    ]
    repeated += [entry for entry in near if entry.row.get("label") != row.get("label")]
    if repeated:
        raise ValueError(
            f"it is the lesion of row {repeated[0].number} again, as when each reader has a row. "
            "Give a lesion one row, with one label and a name of its own"
        )
    text = (
        "A lesion lies at the place of another, and counts by itself. If they are "
        "one, as when each reader has a row, keep one row."
    )
    return [Message("lesions_at_one_place", "note", text)] if near else []


def _same_place_mm(row: Row, other: Row) -> float:
    """How close the centres of two rows must be to seem one lesion's."""
    by_two = any(_READER.fullmatch(name_key(name)) and row[name] != other[name] for name in row)
    return _READERS_APART_MM if by_two else _SAME_PLACE_MM


def _by_scan(collection: Collection) -> list[_ListedScan]:
    """Each scan, with the entries of its lesions."""
    files_of_entry = defaultdict(list)
    for number, row in zip(
        collection.files.index, collection.files.to_dict("records"), strict=True
    ):
        files_of_entry[number, row["_file"].scan_key].append(row)

    scans: dict[Any, _ListedScan] = {}
    for place, ((number, _), rows) in enumerate(files_of_entry.items()):
        scan = Scan([row["_file"] for row in rows])
        paths = tuple(file.path.absolute() for file in scan.files)
        pixel_mm = _target(rows[0]).location.pixel_mm
        listed = scans.setdefault((paths, pixel_mm), _ListedScan(scan, paths, pixel_mm, []))
        listed.entries.append(_Entry(place, number, rows[0]))
    return list(scans.values())


def _target(row: Row) -> Target:
    return Target(
        row.get("_location", Location()),
        int(row["slice"]) if row.get("slice") else None,
        row["mask"].absolute() if row.get("mask") else None,
        row.get("_structure", ""),
        row.get(CHECKSUM, ""),
    )
