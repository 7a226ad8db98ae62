"""From a tree, a manifest or a file to a checked dataset."""

import logging
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.images import Images
from featurekit._core.masks import have_empty_masks
from featurekit._core.progress import progress
from featurekit._core.rows import COLUMNS
from featurekit._core.text import counted, indented_list, listing
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._columns.patient import INDEPENDENT, names_patients
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.header import Header
from featurekit.datasets._formats.read import Unreadable, open_image, reading, reason_for
from featurekit.datasets._formats.slices import FileSlice, VolumeSlice
from featurekit.datasets._sources.fetch import CLASSES, IQ_OTH_NCCD, download_iq_oth_nccd
from featurekit.datasets._sources.finder import Finder, Found, map_classes
from featurekit.datasets._sources.manifest import read_manifest
from featurekit.datasets._sources.patients import (
    arrange_series,
    find_groups,
    find_links,
    with_patients_whole,
)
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
    label: str | None = None,
    group: str | None = None,
    ask: bool = True,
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
    label, group : str, optional
        A manifest's columns for the class and the patient, where the usual names do not find them.
        ``group="none"`` states that every file is another patient's.
    ask : bool
        Stop where a manifest's column could be the patient. Data that nothing splits need not.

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

    named = {role: name for role, name in {"label": label, "group": group}.items() if name}
    is_manifest = not path.is_dir() and path.suffix.lower() in TABLE_SUFFIXES
    if named and not is_manifest:
        raise ValueError(
            f"--label and --group name a manifest's columns, and {path} is no manifest"
        )

    finder = Finder()
    settings: dict[str, Any] = {"window": window, "every": every}
    if path.is_dir():
        files = read_tree(path, finder, class_map, labelled)
    elif is_manifest:
        files, settings["columns"] = read_manifest(
            path, finder, named, class_map, labelled, skip_bad, ask
        )
    else:
        files = pd.DataFrame({"_file": finder.file(path)})
    finder.log()
    scans = {file.header.series if file.header.is_dicom else file.path for file in files["_file"]}
    if labelled and len(scans) > 1 and not all(files["label"]):
        raise ValueError(f"{path} has no class folders. {LAYOUTS}")

    rows, images = _decode(arrange_series(files, every), window, every, finder)
    if finder.bad:
        lines = [f"{name}: {reason}" for name, reason in finder.bad.items()]
        message = indented_list(f"{counted(len(lines), 'file')} cannot be used", lines)
        if not images:
            raise ValueError(message)
        if not skip_bad:
            raise ValueError(f"{message}\nTo go on without them: --skip-bad (skip_bad=True)")
        logger.warning("Going on, though %s", message)
    if not images:
        raise ValueError(f"{path} holds no picture, DICOM or NIfTI file")

    if "mask" in files:
        rows, images, settings["empty_masks"] = _without_empty_masks(rows, images, path)

    found = rows.pop("_file").tolist()
    if others := {file.header.modality for file in found} - {"", "CT", "OT", "SC"}:
        logger.warning("Some DICOM files are not CT, but %s", listing(sorted(others)))
    given = np.array(rows.get("group", [""] * len(rows)), str)
    names = settings.get("columns", {}).get("group", [])
    if names and not group and not names_patients(names) and name_key(names[0]) != "group":
        given = with_patients_whole(given, found)
    groups, group_source = find_groups(
        found, given, images, "manifest" if is_manifest else "folders"
    )
    blank = [name for name in rows.filter(["label", "split"]) if not all(rows[name])]
    return Dataset(
        images,
        rows=rows.drop(columns=blank),
        groups=groups,
        links=find_links(found, given),
        group_source="independent" if group == INDEPENDENT else group_source,
        skipped=finder.bad,
        settings=settings,
    )


def fetch_iq_oth_nccd() -> Dataset:
    """Download the IQ-OTH/NCCD slices from Kaggle, once, and load them.

    The classes are ``benign``, ``malignant`` and ``normal``. The set publishes no patient ids, so
    ``groups`` is None. It is by Al-Yasriy et al. (doi:10.17632/bhmdr45bh2), and needs the
    ``kaggle`` extra.
    """
    return load_images(download_iq_oth_nccd(), class_map=CLASSES)


def _decode(
    files: pd.DataFrame, window: Window, every: int, finder: Finder
) -> tuple[pd.DataFrame, Images]:
    """One row for each slice. Decoding each once finds the bad files, and gives it its digest."""
    rows, images = [], []
    for row in progress(files.to_dict("records"), "Checking images", unit="file"):
        file, mask = row["_file"], row.pop("mask", None)
        try:
            places = _places(file, int(row["slice"]) if row.get("slice") else None, every)
            slices = _slices(file.path, file.header, places, window)
            if mask:
                _attach_masks(slices, file, mask, places)
        except (Unreadable, OSError) as error:
            finder.reject(file.path, error)
            continue
        spacing = np.multiply(
            file.header.spacing, [places.step if file.header.is_volume else 1, 1, 1]
        )
        if not np.isnan(spacing).all():
            row |= dict(zip(COLUMNS["spacings"], spacing, strict=True))
        rows += [row | {"path": str(file.path), "slice": file.header.numbers[p]} for p in places]
        images += slices
    return pd.DataFrame(rows), Images(images)


def _without_empty_masks(
    rows: pd.DataFrame, images: Images, source: Path
) -> tuple[pd.DataFrame, Images, int]:
    """A slice whose mask marks nothing does not show what its label is about."""
    empty = have_empty_masks(images)
    if empty.all():
        raise ValueError(f"every mask in {source} is empty")
    if empty.any():
        lost = listing(sorted(set(rows["path"]) - set(rows["path"][~empty])))
        logger.warning(
            "Left out, since their masks are empty: %s%s",
            counted(int(empty.sum()), "slice"),
            lost and f". Nothing is left of {lost}",
        )
    return rows[~empty], images[~empty], int(empty.sum())


def _places(file: Found, number: int | None, every: int) -> range:
    """The wanted slices of a file, counted from its feet."""
    numbers = file.header.numbers
    if number is None or not file.header.is_volume:
        return range(0, len(numbers), every)
    if number not in numbers:
        raise Unreadable(file.path, f"it has slices 0 to {len(numbers) - 1}, not {number}")
    return range(numbers.index(number), numbers.index(number) + 1)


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


def _attach_masks(slices: list[FileSlice], file: Found, path: Path, places: range) -> None:
    try:
        with reading(path):
            header = open_image(path).header
            depth, expected = len(header.numbers), len(file.header.numbers)
            if depth != expected:
                raise ValueError(f"it has {depth} slices, and the image {expected}")
        for item, mask in zip(slices, _slices(path, header, places, None), strict=True):
            if mask.size != item.size:
                raise Unreadable(path, f"it has shape {mask.size}, and the image {item.size}")
            item.mask = mask
    except (Unreadable, OSError) as error:
        raise Unreadable(file.path, f"its mask {path}: {reason_for(error)}") from error
