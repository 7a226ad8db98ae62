"""From a table of files to a table of slices, with their masks."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.messages import Message, tell_by_row
from featurekit._core.parallel import attempts
from featurekit._core.progress import progress
from featurekit._core.rows import COLUMNS
from featurekit.datasets._formats.grey import Window
from featurekit.datasets._formats.read import Unreadable, is_picture, reason_for
from featurekit.datasets._formats.scale import Scale
from featurekit.datasets._formats.slices import FileSlice, VolumeSlice
from featurekit.datasets._masks.read import Mask, MaskSlice
from featurekit.datasets._scans.scan import Found, Scan, decodable_at_once, scans_among
from featurekit.datasets._sources.finder import Finder

Row = dict[str, Any]


def cut_into_slices(
    files: pd.DataFrame, window: Window, every: int, finder: Finder
) -> tuple[pd.DataFrame, list[FileSlice]]:
    """One row for each slice. Decoding each once finds the bad files, and gives it its digest."""
    records = files.to_dict("records")
    sources = files.index.tolist()
    masks, ordered = _masks(records, sources), _in_order(records, sources, every, finder)
    in_folders = [row["_file"] for row in records if row["_file"].in_folder]
    scales = {scan.files[0].scan_key: scan.scale for scan in scans_among(in_folders)}

    def decode(row: Row) -> tuple[range, list[FileSlice]]:
        file = row["_file"]
        places = _places(file, int(row["slice"]) if row.get("slice") else None, every)
        return places, _slices(file, places, window, scales.get(file.scan_key) or file.scale)

    at_once = decodable_at_once([row["_file"]] for row in records)
    outcomes = attempts(decode, [row for row, _ in ordered], at_most=at_once)
    rows, images = [], []
    for row, gap in progress(ordered, "Checking images", unit="file"):
        file = row["_file"]
        try:
            places, slices = next(outcomes).result()
            if "mask" in row:
                masks[_mask_key(row)].attach(slices, file, places)
        except (Unreadable, OSError) as error:
            finder.reject(error.path if isinstance(error, Unreadable) else file.path, error)
            continue
        rows += _slice_rows(row, places, gap)
        images += slices
    tell_by_row((mask.row, message) for mask in masks.values() for message in mask.messages)
    return pd.DataFrame(rows).fillna({"volume_id": ""}), images


def _slice_rows(row: Row, places: range, gap: float) -> list[Row]:
    """A file's row, once for each of its wanted slices, with what its header says of them."""
    file, header = row["_file"], row["_file"].header
    row = dict(row)
    between_slices = gap * places.step if header.is_volume else gap
    spacing = between_slices, *header.spacing[1:]
    if not np.isnan(spacing).all():
        row |= zip(COLUMNS["spacings"], spacing, strict=True)
    row |= header.acquisition
    if not header.is_picture:
        row["volume_id"] = file.scan_name

    rows = []
    for place in places:
        of_slice = row | {"path": str(file.path), "slice": header.numbers[place]}
        if header.grid:
            of_slice |= zip(COLUMNS["positions"], header.grid.position(place), strict=True)
        rows.append(of_slice)
    return rows


def _in_order(
    rows: list[Row], sources: list[int], every: int, finder: Finder
) -> list[tuple[Row, float]]:
    """Order each DICOM series in a folder from feet to head, thin it, and measure its spacing.

    ``sources`` are the rows of the manifest, which may name one folder twice.
    """
    series = defaultdict(list)
    for row, source in zip(rows, sources, strict=True):
        series[source, row["_file"].scan_key].append(row)
    ordered = []
    for members in series.values():
        members.sort(key=lambda row: row["_file"].place)
        is_series = len(members) > 1
        step = every if is_series else 1
        number = members[0].get("slice") if is_series else None
        chosen = members[int(number) : int(number) + 1] if number else members[::step]
        if not chosen:
            reason = f"it has slices 0 to {len(members) - 1}, not {number}"
            finder.bad[str(members[0]["_file"].path.parent)] = reason
        positions = np.unique([row["_file"].header.position for row in members[::step]])
        gaps = np.diff(positions[np.isfinite(positions)])
        for row in chosen:
            gap = np.median(gaps) if gaps.size else row["_file"].header.spacing[0] * step
            ordered.append((row, gap))
    return ordered


def _places(file: Found, number: int | None, every: int) -> range:
    """The wanted slices of a file, counted from its feet."""
    numbers = file.header.numbers
    if number is None or not file.header.is_volume:
        return range(0, len(numbers), every)
    if number not in numbers:
        raise Unreadable(file.path, f"it has slices 0 to {len(numbers) - 1}, not {number}")
    return range(numbers.index(number), numbers.index(number) + 1)


def _slices(file: Found, places: range, window: Window, scale: Scale | None) -> list[FileSlice]:
    header = file.header
    if header.is_volume and not header.is_axial:
        raise Unreadable(file.path, "its frames are not axial: export an axial series, or NIfTI")
    # A manifest may pick a volume's slices row by row, so a single one decodes them all.
    wanted = header.numbers[:: places.step]
    slices = [
        VolumeSlice(file.path, window, header.numbers[place], wanted, scale)
        if header.is_volume
        else FileSlice(file.path, window, scale)
        for place in places
    ]
    for item in slices:
        _ = item.digest
    return slices


@dataclass
class _ScanMask:
    """A mask is read once for all the files of a scan that name it, and fails once too."""

    scan: Scan
    mask: Mask
    row: int  # The first of the manifest that names it.
    fault: str = ""
    messages: Sequence[Message] = ()

    def attach(self, slices: list[FileSlice], file: Found, places: range) -> None:
        first = [each.path for each in self.scan.files].index(file.path)
        for item, place in zip(slices, places, strict=True):
            item.mask = MaskSlice(self.mask, first + place, self.scan.depth)
            try:
                self.fault = self.fault or _size_fault(item.mask.load().shape, item.size)
            except (Unreadable, OSError) as error:
                self.fault = reason_for(error)
            if self.fault:
                where = self.scan.path if file.in_folder else file.path
                raise Unreadable(where, f"its mask {self.mask.path}: {self.fault}")
        self.messages = MaskSlice(self.mask, first, self.scan.depth).messages()


def _size_fault(of_mask: tuple[int, ...], of_image: tuple[int, ...]) -> str:
    return "" if of_mask == of_image else f"it has shape {of_mask}, and the image {of_image}"


def _mask_key(row: Row) -> Hashable:
    file = row["_file"]
    # What has no position goes with each file by itself.
    is_own = not file.in_folder and (is_picture(row["mask"]) or not file.header.grid)
    return file.path if is_own else file.scan_key, row["mask"], row.get("_structure", "")


def _masks(rows: list[Row], sources: list[int]) -> dict[Hashable, _ScanMask]:
    members, first = defaultdict(list), dict[Hashable, int]()
    for row, source in zip(rows, sources, strict=True):
        if "mask" in row:
            first.setdefault(_mask_key(row), source)
            members[_mask_key(row)].append(row)
    masks = {}
    for key, same in members.items():
        scan, name = Scan([row["_file"] for row in same]), same[0].get("_structure", "")
        masks[key] = _ScanMask(
            scan, Mask(same[0]["mask"], name, scan.grid, scan.header.turn), first[key]
        )
    return masks
