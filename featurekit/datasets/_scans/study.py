"""A study's folder holds more than the scan. What is passed over, and which series is meant."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import isnan
from pathlib import Path

import joblib
import numpy as np

from featurekit._core.text import counted, indented_list
from featurekit.datasets._formats.header import Kind, hashed
from featurekit.datasets._formats.read import Unreadable, open_image, reading
from featurekit.datasets._formats.voxels import VoxelFile
from featurekit.datasets._scans.scan import Found, Scan, scans_among

_RANK = {kind: rank for rank, kind in enumerate(Kind)}
_FEW_LABELS = 8
_SCREENSHOTS = re.compile(
    r"screen|capture|snap|preview|thumb|key.?im|ihe_pdi|^(jpe?g|png)s?$", re.I
)
_MASK_NAME = re.compile(r"(^|[^a-z])(mask|seg|segmentation|label|roi|gt)s?([^a-z]|$)", re.I)


def extras(files: Sequence[Found]) -> dict[Path, str]:
    """The files that are not the scan of their study, each with the reason."""
    reasons = outranked(files) | _screenshots(files)
    rest = [file for file in files if file.path not in reasons]
    masks = [file for file in rest if _is_mask(file)] if len(rest) > 1 else []
    if len(masks) < len(rest):
        reasons |= {file.path: "masks" for file in masks}
    return reasons


def outranked(files: Sequence[Found]) -> dict[Path, str]:
    """The scouts, and the DICOM images of a study that has some of a better kind."""
    files = [file for file in files if file.header.is_dicom]
    best = defaultdict[tuple[str, str], int](lambda: _RANK[Kind.MAP])  # A scout is never the best.
    for file in files:
        study = file.header.patient, file.header.study
        best[study] = min(best[study], _RANK[file.header.kind])
    return {
        file.path: file.header.kind.value
        for file in files
        if _RANK[file.header.kind] > best[file.header.patient, file.header.study]
    }


def _screenshots(files: Sequence[Found]) -> dict[Path, str]:
    """The pictures in a folder that holds one patient's series, or beside it under such a name.

    Pictures that outnumber its slices are data of their own.
    """
    patients, pictures = defaultdict(set), defaultdict(list)
    slices: Counter[Path] = Counter()
    for scan in scans_among([f for f in files if f.header.is_dicom and f.header.kind is Kind.SCAN]):
        is_series = scan.header.is_volume or len({file.place[0] for file in scan.files}) > 1
        for folder in scan.files[0].path.parents:
            patients[folder].add(scan.header.patient or scan.header.study)
            slices[folder] += scan.depth * is_series
    for file in (file for file in files if file.header.kind is Kind.CAPTURE):
        folder = file.path.parent
        is_apart = _SCREENSHOTS.search(folder.name) and not slices[folder]
        pictures[folder.parent if is_apart else folder].append(file.path)
    return {
        path: Kind.CAPTURE.value
        for folder, paths in pictures.items()
        if len(patients[folder]) == 1 and len(paths) <= slices[folder]
        for path in paths
    }


def _is_mask(file: Found) -> bool:
    """Whether the file holds labels on a background of 0. A picture must also be named as one."""
    header = file.header
    if header.is_dicom or (header.is_picture and not _MASK_NAME.search(file.path.stem)):
        return False
    try:
        with reading(file.path):
            opened = open_image(file.path)
            if isinstance(opened, VoxelFile):
                return opened.could_hold_labels() and _are_labels(opened.labels(header.numbers))
            pixels = next(opened.values([0]))[0]
    except (Unreadable, OSError):
        return False  # Decoding it will report the fault.
    between = (pixels > 0.1 * pixels.max()) & (pixels < 0.9 * pixels.max())  # As JPEG leaves it.
    return len(np.unique(pixels)) <= _FEW_LABELS or between.mean() < 0.005


def _are_labels(slices: Iterable[np.ndarray]) -> bool:
    """Few whole numbers from 0, or many that fill flat regions, as no noisy scan's do."""
    seen: set[float] = set()
    marked = flat = 0
    for values in slices:
        if not values.min() >= 0 or (values % 1).any():
            return False
        seen.update(np.unique(values).tolist())
        marked += int(np.count_nonzero(values))
        flat += int(np.count_nonzero((values[:, 1:] == values[:, :-1]) & (values[:, 1:] > 0)))
    return 0 in seen and (len(seen) <= _FEW_LABELS or (len(seen) <= 128 and flat > 0.7 * marked))


def second_copies(files: Sequence[Found], apart: Iterable[Hashable]) -> list[bool]:
    """Which files repeat an earlier DICOM image. Those that differ in ``apart`` never do.

    A copy has the same pixels, and the same id or else the same position in one stack of slices.
    Anonymisers give many images one id, so that alone is not enough.
    """
    earlier: dict[Hashable, list[Found]] = defaultdict(list)
    digest = functools.cache(_digest_of_pixels)
    positions = defaultdict(set)
    for file in files:
        positions[file.scan_key].add(file.header.position)
    is_copy = []
    for file, other in zip(files, apart, strict=True):
        header, names = file.header, list[Hashable]()
        if header.instance:
            names.append((header.instance, *file.place))
        if header.series and header.grid and len(positions[file.scan_key]) > 1:
            names.append((file.scan_key, header.position))
        groups = [earlier[other, header.patient, name] for name in names]
        rivals = [rival.path for group in groups for rival in group]
        is_copy.append(any(digest(file.path) == digest(path) for path in rivals))
        if not is_copy[-1]:
            for group in groups:
                group.append(file)
    return is_copy


def _digest_of_pixels(path: Path) -> Hashable:
    """A file that cannot be decoded is like no other."""
    try:
        with reading(path):
            file = open_image(path)
            return joblib.hash(list(file.labels(file.header.numbers)))
    except (Unreadable, OSError):
        return object()


def named_by(scans: Sequence[Scan], name: str, or_folder: bool = True) -> list[Scan]:
    """The scans with that series number, description, UID, neutral name or folder."""
    name = name.strip()
    hashes = {hashed(name), hashed(name.casefold())}
    number = float(name) if re.fullmatch(r"\d+(\.0)?", name) else None
    by_header = [
        scan
        for scan in scans
        if scan.header.series_number == number
        or hashes & set(scan.header.series_names)
        or (name.startswith("scan") and name == scan.files[0].scan_name)
    ]
    return by_header or [scan for scan in scans if or_folder and scan.path.name == name]


def choose_scan(scans: Sequence[Scan], name: str = "", referenced: str = "") -> Scan:
    """The one scan that is there, that ``name`` names, or that a mask refers to."""
    chosen = named_by(scans, name) if name else scans
    if referenced and len(chosen) > 1:
        chosen = [scan for scan in chosen if scan.header.series == referenced] or chosen
    if len(chosen) == 1:
        return chosen[0]
    fault = f"it holds {len(chosen)} series" if chosen else f"it has no series {name!r}"
    advice = (
        "Choose one by its number, description, UID or folder, with series= or in a manifest's "
        "series column"
    )
    raise ValueError(indented_list(f"{fault}. {advice}", map(_describe, chosen or scans)))


def _describe(scan: Scan) -> str:
    """Without the series' description, which is free text and could name the patient."""
    number = "" if isnan(scan.header.series_number) else f"series {scan.header.series_number:.0f}: "
    gap = f", {scan.grid.gap:.3g} mm apart," if scan.grid and scan.depth > 1 else ""
    return f"{number}{counted(scan.depth, 'slice')}{gap} in {scan.path}"
