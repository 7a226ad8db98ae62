"""From a manifest, a tree or a file to a checked dataset of lesions."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.cache import Cache, Memory
from featurekit._core.files import WriteError
from featurekit._core.images import Images
from featurekit._core.notes import keeps_notes, note, note_by_row
from featurekit._core.progress import progress
from featurekit._core.text import counted
from featurekit.datasets._columns.locations import Location, has_points_or_boxes
from featurekit.datasets._columns.names import name_key, role_of
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.read import Unreadable, reason_for
from featurekit.datasets._lesions.cutting import Target
from featurekit.datasets._lesions.files import Cut, FileLesion, Source, open_cuts
from featurekit.datasets._lesions.misreadings import describe_misses
from featurekit.datasets._scans.scan import Scan
from featurekit.datasets._sources.collection import Collection, collect
from featurekit.datasets._sources.manifest import read_cells
from featurekit.datasets._sources.request import Request
from featurekit.tables import Given, as_source, is_table

logger = logging.getLogger("featurekit")

Row = dict[str, Any]
_SAME_PLACE_MM = 2.5
_READERS_APART_MM = 10  # How far apart two readers may mark one lesion.
_READER = re.compile(r"(reader|radiologist|rad|rater|annotator|observer)(id|no|nr|name)?")


@keeps_notes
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
    class_map, skip_bad, labelled, label, group, join, ask
        As for `load_images`.

    Returns
    -------
    Dataset
        ``rows`` has a ``lesion`` column, and ``slice`` is the one through the lesion's centre.
        ``settings["assumed"]`` lists what was assumed or warned of, and ``settings["misses"]``
        tells of any points that lie in plain lung or air.
    """
    settings: dict[str, Any] = {"unit": "lesion", "window": check_window(window)}
    found, assumed = collect(source, Request(for_lesions=True, **options)), Counter[str]()
    misses: dict[str, list[str]] = {}
    lesions = _cut_all(found, settings["window"], open_cuts(memory), assumed, misses)
    cut = sorted(lesions, key=lambda each: each[0])
    found.check(bool(cut))
    rows = pd.DataFrame([row for _, row, _ in cut])
    targets = [_target(row) for _, row, _ in cut]
    located = any(each.mask or each.location.is_given for each in targets)
    if numbered := "lesion" not in rows:
        rows["lesion"] = (rows.groupby("path").cumcount() + 1).astype(str)
    settings["assumed"] = []
    for what, count in sorted(assumed.items()):
        note(f"For {counted(count, 'lesion')} it was assumed that {what}.")
    if misses:
        settings["misses"] = describe_misses(misses, len(cut))
        logger.warning(settings["misses"])
    images = Images(lesion for _, _, lesion in cut)
    return found.dataset(rows, images, settings, located=located, numbered_lesions=numbered)


def lesion_locators(source: Given) -> set[str]:
    """How a manifest locates lesions: by ``"point"`` (or box), and by ``"mask"`` if every row does.

    No image is opened. Any other source gives an empty set.
    """
    path = as_source(source)
    if not is_table(path) or (isinstance(path, Path) and not path.exists()):
        return set()
    table = read_cells(path, {})
    has_masks = any(role_of(name) == "mask" and all(cells) for name, cells in table.items())
    found = {"point": has_points_or_boxes(table.columns), "mask": has_masks}
    return {kind for kind in found if found[kind]}


def _cut_all(
    found: Collection,
    window: Window,
    cache: Cache,
    assumed: Counter[str],
    misses: dict[str, list[str]],
) -> Iterator[tuple[int, Row, FileLesion]]:
    """Each lesion, with its place in the source. A scan is decoded once for all of its lesions.

    ``misses`` gets those that show nothing, with the other readings that would hit a lesion.
    """
    notes: list[tuple[int, str]] = []
    for (paths, pixel_mm), (scan, rows) in progress(_by_scan(found).items(), "Reading scans"):
        targets = tuple(_target(row) for _, _, row in rows)
        source = Source(paths, window, pixel_mm, targets, scan.files[0].scale, cache)
        try:
            cuts = source.cuts()
        except (Unreadable, OSError) as error:
            if isinstance(error, WriteError):  # The fault is not the scan's.
                raise
            found.finder.bad[str(scan.path)] = reason_for(error)
            continue
        has_text = any(file.header.has_text for file in scan.files)
        earlier: dict[int, tuple[Cut, int, Row]] = {}
        for at, ((place, number, row), cut) in enumerate(zip(rows, cuts, strict=True)):
            try:
                if isinstance(cut, str):
                    raise ValueError(cut)
                repeats = _repeats(cut, row, earlier)
            except ValueError as error:
                where = f"{scan.path} (row {number})" if number else str(scan.path)
                found.finder.bad[where] = str(error)
                continue
            earlier[at] = cut, number, row
            assumed.update(cut.assumed)
            notes += [(number, sentence) for sentence in cut.notes + repeats]
            row |= {"path": str(scan.path), "slice": cut.slice_number}
            row |= scan.files[0].header.acquisition
            if cut.shows_nothing:
                misses[f"row {number}" if number else f"lesion {place + 1}"] = cut.better_readings
            yield place, row, FileLesion(cut, source, has_text)
    note_by_row(notes)


def _repeats(cut: Cut, row: Row, earlier: dict[int, tuple[Cut, int, Row]]) -> list[str]:
    """Refuse a row that gives an earlier lesion of its scan again. In doubt, give a sentence."""
    near = [
        (number, other)
        for at, (before, number, other) in earlier.items()
        if at in cut.covers or math.dist(cut.centre, before.centre) < _same_place_mm(row, other)
    ]
    name = row.get("lesion")
    same = [number for _, number, other in earlier.values() if name and other["lesion"] == name]
    same += [number for number, other in near if other.get("label") != row.get("label")]
    if same:
        raise ValueError(
            f"it is the lesion of row {same[0]} again, as when each reader has a row. Give a "
            "lesion one row, with one label and a name of its own"
        )
    sentence = (
        "A lesion lies at the place of another, and counts by itself. If they are "
        "one, as when each reader has a row, keep one row."
    )
    return [sentence] if near else []


def _same_place_mm(row: Row, other: Row) -> float:
    """How close the centres of two rows must be to seem one lesion's."""
    by_two = any(_READER.fullmatch(name_key(name)) and row[name] != other[name] for name in row)
    return _READERS_APART_MM if by_two else _SAME_PLACE_MM


def _by_scan(found: Collection) -> dict[Any, tuple[Scan, list[tuple[int, int, Row]]]]:
    """Each scan with its rows, and for each of those its place and its number in the manifest."""
    files = defaultdict(list)
    for number, row in zip(found.files.index, found.files.to_dict("records"), strict=True):
        files[number, row["_file"].scan_key].append(row)
    scans: dict[Any, tuple[Scan, list[tuple[int, int, Row]]]] = {}
    for place, ((number, _), rows) in enumerate(files.items()):
        scan = Scan([row["_file"] for row in rows])
        key = tuple(file.path.absolute() for file in scan.files), _target(rows[0]).location.pixel_mm
        scans.setdefault(key, (scan, []))[1].append((place, number, rows[0]))
    return scans


def _target(row: Row) -> Target:
    return Target(
        row.get("_location", Location()),
        int(row["slice"]) if row.get("slice") else None,
        row["mask"].absolute() if row.get("mask") else None,
        row.get("_structure", ""),
    )
