"""From a tree, a manifest or a file to a checked dataset."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path

import numpy as np

from featurekit._core.images import Images
from featurekit._core.progress import progress
from featurekit.datasets._columns import listing, report
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.header import Header
from featurekit.datasets._formats.read import Unreadable, open_image, reading, reason_for
from featurekit.datasets._formats.slices import FileSlice, VolumeSlice
from featurekit.datasets._sources.fetch import CLASSES, IQ_OTH_NCCD, download_iq_oth_nccd
from featurekit.datasets._sources.finder import Entry, Finder, map_classes
from featurekit.datasets._sources.manifest import read_manifest
from featurekit.datasets._sources.patients import arrange_series, find_groups, find_links
from featurekit.datasets._sources.tree import LAYOUTS, read_tree
from featurekit.tables import TABLE_SUFFIXES

logger = logging.getLogger("featurekit")


def load_images(
    source: str | os.PathLike[str],
    *,
    window: Window = LUNG_WINDOW,
    every: int = 1,
    class_map: Mapping[str, str] | None = None,
    skip_bad: bool = False,
    labelled: bool = True,
) -> Dataset:
    """Find and check a collection of slices. Their pixels stay on disk.

    Parameters
    ----------
    source : path
        A tree of folders, a CSV or xlsx manifest, one file or volume, or ``"iq-oth-nccd"``.
    window : (float, float)
        The centre and width, in Hounsfield units, through which CT is shown.
    every : int
        Take every n-th slice of each volume, and of each DICOM series in a folder.
    class_map : dict, optional
        New names for classes. An old name may be a glob, as in ``{"adeno*": "adeno"}``.
    skip_bad : bool
        Go on without unreadable files, and record them in ``skipped``.
    labelled : bool
        If True, a collection without classes is refused; a single file or scan, which cannot have
        any, loads with ``labels=None``. If False, anything loads, with labels where they are clear.

    Examples
    --------
    >>> import cv2, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     for label in ("benign", "normal"):
    ...         Path(root, label).mkdir()
    ...         _ = cv2.imwrite(f"{root}/{label}/1.png", np.zeros((8, 8), np.uint8))
    ...     load_images(root).labels.tolist()
    ['benign', 'normal']
    """
    window, class_map, path = check_window(window), class_map or {}, Path(source).expanduser()
    if not isinstance(every, Integral) or every < 1:
        raise ValueError(f"every (--every) must be a whole number from 1 up, not {every!r}")
    if os.fspath(source) == IQ_OTH_NCCD and not path.exists():
        path = download_iq_oth_nccd()
        names = map_classes(np.array(list(CLASSES.values())), class_map)
        class_map = dict(zip(CLASSES, names.tolist(), strict=True))
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")

    finder, given_by = Finder(), "folders"
    if path.is_dir():
        entries = read_tree(path, finder, class_map, labelled)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        entries, given_by = read_manifest(path, finder, class_map, labelled, skip_bad), "manifest"
    else:
        entries = finder.file(path)
    finder.log()
    scans = {entry.header.series if entry.header.is_dicom else entry.path for entry in entries}
    if labelled and len(scans) > 1 and not all(entry.label for entry in entries):
        raise ValueError(f"{path} has no class folders. {LAYOUTS}")

    rows = _checked(arrange_series(entries, every), window, every, finder)
    if finder.bad:
        lines = [f"{name}: {reason}" for name, reason in finder.bad.items()]
        message = report(f"{len(lines)} file{'s' * (len(lines) > 1)} cannot be used", lines)
        if not rows:
            raise ValueError(message)
        if not skip_bad:
            raise ValueError(f"{message}\nTo go on without them: --skip-bad (skip_bad=True)")
        logger.warning("Going on, though %s", message)
    if not rows:
        raise ValueError(f"{path} holds no picture, DICOM or NIfTI file")
    return _dataset(rows, every, given_by, finder.bad)


def fetch_iq_oth_nccd() -> Dataset:
    """Download the IQ-OTH/NCCD slices from Kaggle, once, and load them.

    The classes are ``benign``, ``malignant`` and ``normal``. The set publishes no patient ids, so
    ``groups`` is None. It is by Al-Yasriy et al. (doi:10.17632/bhmdr45bh2), and needs the
    ``kaggle`` extra.
    """
    return load_images(download_iq_oth_nccd(), class_map=CLASSES)


def _checked(
    entries: list[Entry], window: Window, every: int, finder: Finder
) -> list[tuple[Entry, int, FileSlice]]:
    """Decode every slice once. That finds the bad files, and leaves each slice with its digest."""
    rows = []
    for entry in progress(entries, "Checking images", unit="file"):
        try:
            places = _places(entry, every)
            slices = _slices(entry.path, entry.header, places, window)
            if entry.mask:
                _attach_masks(slices, entry, entry.mask, places)
        except (Unreadable, OSError) as error:
            finder.reject(entry.path, error)
        else:
            numbers = [entry.header.numbers[place] for place in places]
            rows += [(entry, *row) for row in zip(numbers, slices, strict=True)]
    return rows


def _places(entry: Entry, every: int) -> range:
    """The wanted slices of a file, counted from its feet."""
    numbers = entry.header.numbers
    if entry.number is None or not entry.header.is_volume:
        return range(0, len(numbers), every)
    if entry.number not in numbers:
        raise Unreadable(entry.path, f"it has slices 0 to {len(numbers) - 1}, not {entry.number}")
    return range(numbers.index(entry.number), numbers.index(entry.number) + 1)


def _slices(path: Path, header: Header, places: range, window: Window | None) -> list[FileSlice]:
    # A manifest may pick a volume's slices row by row, so a single one decodes them all.
    wanted = header.numbers[:: places.step]
    slices = [
        VolumeSlice(path, window, header.numbers[place], wanted)
        if header.is_volume
        else FileSlice(path, window)
        for place in places
    ]
    for item in slices:
        _ = item.digest
    return slices


def _attach_masks(slices: list[FileSlice], entry: Entry, path: Path, places: range) -> None:
    try:
        with reading(path):
            header = open_image(path).header
            depth, expected = len(header.numbers), len(entry.header.numbers)
            if depth != expected:
                raise ValueError(f"it has {depth} slices, and the image {expected}")
        for item, mask in zip(slices, _slices(path, header, places, None), strict=True):
            if mask.size != item.size:
                raise Unreadable(path, f"it has shape {mask.size}, and the image {item.size}")
            item.mask = mask
    except (Unreadable, OSError) as error:
        raise Unreadable(entry.path, f"its mask {path}: {reason_for(error)}") from error


def _dataset(
    rows: list[tuple[Entry, int, FileSlice]], every: int, given_by: str, skipped: dict[str, str]
) -> Dataset:
    entries, numbers, slices = (list(column) for column in zip(*rows, strict=True))

    def column(name: str) -> np.ndarray | None:
        values = [getattr(entry, name) for entry in entries]
        return np.array(values, str) if all(values) else None

    if others := {entry.header.modality for entry in entries} - {"", "CT", "OT", "SC"}:
        logger.warning("Some DICOM files are not CT, but %s", listing(sorted(others)))
    spacings = np.array([entry.header.spacing for entry in entries], float)
    spacings[[entry.header.is_volume and entry.number is None for entry in entries], 0] *= every
    images = Images(slices)
    groups, group_source = find_groups(entries, images, given_by)
    return Dataset(
        images=images,
        labels=column("label"),
        groups=groups,
        paths=np.array([str(entry.path) for entry in entries]),
        slice_numbers=np.array(numbers),
        folds=column("fold"),
        splits=column("split"),
        masks=Images(item.mask for item in slices) if slices[0].mask else None,
        spacings=None if np.isnan(spacings).all() else spacings,
        group_source=group_source,
        skipped=skipped,
        links=find_links(entries),
    )
