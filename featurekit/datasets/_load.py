"""From a tree, a manifest or a file to a checked dataset of slices."""

import logging
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.masks import have_empty_masks
from featurekit._core.notes import keeps_notes, note
from featurekit._core.patches import CROP_LIMIT_MM
from featurekit._core.text import counted, listing, option
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.read import STRETCHED
from featurekit.datasets._lesions.load import lesion_locators, load_lesions
from featurekit.datasets._scans.scan import offset_note
from featurekit.datasets._scans.slicing import cut_into_slices
from featurekit.datasets._sources.collection import collect
from featurekit.datasets._sources.fetch import download_iq_oth_nccd, manifest_for
from featurekit.datasets._sources.request import Request
from featurekit.tables import Given, as_source, is_table

logger = logging.getLogger("featurekit")


@keeps_notes
def load_images(
    source: Given, *, window: Window = LUNG_WINDOW, every: int = 1, **options: Any
) -> Dataset:
    """Find and check a collection of slices. Their pixels stay on disk.

    Parameters
    ----------
    source : path or DataFrame
        A tree of folders, a manifest, one file or volume, or ``"iq-oth-nccd"``. The paths in a
        DataFrame start from the working folder.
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
    join : table, or list of tables
        To add as `join_table` does. They may bring the label and the patient.
    ask : bool
        Stop where a manifest's column could be the patient. Data that nothing splits need not.

    Examples
    --------
    >>> import cv2, tempfile
    >>> from pathlib import Path
    >>> with tempfile.TemporaryDirectory() as root:
    ...     for label in ("benign", "normal"):
    ...         Path(root, label).mkdir()
    ...         _ = cv2.imwrite(f"{root}/{label}/1.png", np.zeros((8, 8), np.uint8))
    ...     load_images(root).labels.tolist()
    ['benign', 'normal']
    """
    settings: dict[str, Any] = {"window": check_window(window), "every": every}
    if not isinstance(every, Integral) or every < 1:
        raise ValueError(f"{option('every')} must be a whole number from 1 up, not {every!r}")
    found = collect(source, Request(**options))
    rows, slices = cut_into_slices(found.files, settings["window"], every, found.finder)
    found.check(bool(slices))
    if stretched := [item.path for item in slices if item.shown_by.is_stretched]:
        settings["stretched"] = len(stretched)
        which = listing(dict.fromkeys(stretched), 3)
        logger.warning("In %s (%s), %s", counted(len(stretched), "slice"), which, STRETCHED)
    if others := [file.path for file in rows["_file"] if not file.header.is_axial]:
        note(f"Not axial: {counted(len(others), 'slice')}.", listing(others, 3))
    for offset in sorted({item.shown_by.offset or 0 for item in slices} - {0}):
        note(offset_note(offset))
    images = Images(slices)
    if "mask" in rows:
        rows, images, settings["empty_masks"] = _without_empty_masks(rows, images, found.title)
    return found.dataset(rows, images, settings)


def load_sources(
    sources: list[Given],
    *,
    unit: str | None = None,
    every: int = 1,
    memory: Memory = None,
    **options: Any,
) -> list[Dataset]:
    """Load each source alike, with `load_images` or `load_lesions` as ``unit`` says.

    Without one, they are lesions if the first is a manifest with points or boxes. ``label`` and
    ``group`` apply to those that are manifests, and ``memory`` to lesions.
    """
    has_manifests = any(is_table(as_source(source)) for source in sources)
    if unit is None and "point" in lesion_locators(sources[0]):
        unit = "lesion"
    if unit == "lesion" and every != 1:
        raise ValueError(f"{option('every')} has no effect on lesions")
    datasets = []
    for source in sources:
        own = dict(options)
        if has_manifests and not is_table(as_source(source)) and not options.get("join"):
            own |= {"label": None, "group": None}
        if unit == "lesion":
            datasets.append(load_lesions(source, memory=memory, **own))
        else:
            datasets.append(_point_to_lesions(load_images(source, every=every, **own)))
    return datasets


@keeps_notes
def _point_to_lesions(data: Dataset) -> Dataset:
    if data.spacings is not None:
        rows = np.linspace(0, len(data) - 1, 5).astype(int)
        widths = [data.images[row].shape * data.spacings[row, 1:] for row in rows]
        if np.max(widths) <= CROP_LIMIT_MM:
            note(
                f"These slices are {np.median(widths):.0f} mm across, like crops of lesions. To "
                f"look at the lesion in each, use {option('unit', 'lesion')}."
            )
    return data


def fetch_iq_oth_nccd() -> Dataset:
    """Download the IQ-OTH/NCCD slices from Kaggle, once, and load them.

    The classes are ``benign``, ``malignant`` and ``normal``. The set publishes no patient ids, so
    the 72 ``groups`` are featurekit's own, and model-labelled. It is by Al-Yasriy et al.
    (doi:10.17632/bhmdr45bh2), and needs the ``kaggle`` extra.
    """
    return load_images(manifest_for(download_iq_oth_nccd(), skip_bad=False))


def _without_empty_masks(
    rows: pd.DataFrame, images: Images, source: str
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
