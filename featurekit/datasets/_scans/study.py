"""A study's folder holds more than the scan. What is passed over, and which series is meant."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import isnan
from pathlib import Path

import numpy as np

from featurekit._core.text import counted, indented_list
from featurekit.datasets._formats.header import Kind, hashed
from featurekit.datasets._formats.read import Unreadable, open_image, reading
from featurekit.datasets._formats.voxels import VoxelFile
from featurekit.datasets._scans.scan import Found, Scan, scans_among

_RANK = {kind: rank for rank, kind in enumerate(Kind)}
_SCREENSHOTS = re.compile(
    r"screen|capture|snap|preview|thumb|key.?im|ihe_pdi|^(jpe?g|png)s?$", re.I
)
_MASK_NAME = re.compile(r"(^|[^a-z])(mask|seg|segmentation|label|roi|gt)s?([^a-z]|$)", re.I)


def extras(files: Sequence[Found]) -> dict[Path, str]:
    """The files that are not the scan of their study, each with the reason."""
    best: dict[Hashable, int] = {}
    for header in (file.header for file in files if file.header.is_dicom):
        study = header.patient, header.study
        best[study] = min(best.get(study, _RANK[Kind.MAP]), _RANK[header.kind])
    folders = _study_folders(files)

    def is_extra(file: Found) -> bool:
        header, folder = file.header, file.path.parent
        if header.is_dicom and _RANK[header.kind] > best[header.patient, header.study]:
            return True
        is_beside = folder in folders or (
            folder.parent in folders and _SCREENSHOTS.search(folder.name)
        )
        return header.kind is Kind.CAPTURE and bool(is_beside)

    reasons = {file.path: file.header.kind.value for file in files if is_extra(file)}
    rest = [file for file in files if file.path not in reasons]
    masks = [file for file in rest if rest[1:] and _is_mask(file)]
    return reasons | {file.path: "masks" for file in masks if len(masks) < len(rest)}


def _study_folders(files: Sequence[Found]) -> set[Path]:
    """The folders that hold a DICOM series, at any depth, and no other patient's CT."""
    patients = defaultdict(set)
    with_series: set[Path] = set()
    for scan in scans_among([f for f in files if f.header.is_dicom and f.header.kind is Kind.SCAN]):
        above = scan.files[0].path.parents
        for folder in above:
            patients[folder].add(scan.header.patient or scan.header.study)
        if scan.header.is_volume or len({file.place[0] for file in scan.files}) > 1:
            with_series.update(above)
    return {folder for folder in with_series if len(patients[folder]) == 1}


def _is_mask(file: Found) -> bool:
    """Whether the file holds labels on a background of 0. A picture must also be named as one."""
    header = file.header
    if header.is_dicom or (header.is_picture and not _MASK_NAME.search(file.path.stem)):
        return False
    try:
        with reading(file.path):
            opened = open_image(file.path)
            if isinstance(opened, VoxelFile) and not opened.could_hold_labels():
                return False
            return _are_labels(opened.labels(header.numbers))
    except (Unreadable, OSError):
        return False  # Decoding it will report the fault.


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
    return 0 in seen and (len(seen) <= 8 or (len(seen) <= 128 and flat > 0.7 * marked))


def second_copies(files: Sequence[Found], apart: Iterable[Hashable]) -> list[bool]:
    """Which files repeat an earlier DICOM instance. Those that differ in ``apart`` never do.

    Anonymisers give many images one id, so the position and the pixels must agree too.
    """
    earlier: dict[Hashable, list[Found]] = defaultdict(list)
    is_copy = []
    for file, other in zip(files, apart, strict=True):
        header = file.header
        same = earlier[other, header.patient, header.instance, *file.place]
        is_copy.append(bool(header.instance) and any(_same_pixels(file, each) for each in same))
        if header.instance and not is_copy[-1]:
            same.append(file)
    return is_copy


def _same_pixels(first: Found, second: Found) -> bool:
    try:
        with reading(first.path):
            a, b = (list(open_image(f.path).labels(f.header.numbers)) for f in (first, second))
    except (Unreadable, OSError):
        return False
    return np.array_equal(a, b)


def named_by(scans: Sequence[Scan], name: str) -> list[Scan]:
    """The scans with that series number, description, UID or folder."""
    name = name.strip()
    hashes = {hashed(name), hashed(name.casefold())}
    number = float(name) if re.fullmatch(r"\d+(\.0)?", name) else None
    by_header = [
        scan
        for scan in scans
        if scan.header.series_number == number or hashes & set(scan.header.series_names)
    ]
    return by_header or [scan for scan in scans if scan.path.name == name]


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
